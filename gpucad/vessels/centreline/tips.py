"""Free ends, and where each really stops."""

from dataclasses import dataclass

import numpy as np

from gpucad.geometry import across, norm, unit
from gpucad.vessels.centreline.graph import Graph, Path
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.lumen.image import Image


@dataclass(frozen=True)
class End:
    node: int
    point: np.ndarray
    """On the axis, a little behind the tip, where the path is still straight."""
    outward: np.ndarray
    radius: float
    """Of the vessel behind it."""
    behind_mm: float


def free_ends(graph: Graph) -> list[End]:
    ends = []
    for node, paths in graph.at.items():
        if len(paths) == 1:
            path = paths[0].starting_at(node)
            radius = path.widest_within(min(8 + 2 * path.rows[0, 3] + path.arc[1], 0.6 * path.arc[-1]))
            # The last steps of a path may bend into a corner of the vessel's end.
            scale = radius + graph.voxel_mm
            centred = min(path.arc[np.argmax(path.rows[:, 3] >= 0.85 * radius)], scale) + 0.4 * scale
            near, far = np.searchsorted(
                path.arc, np.minimum([centred, centred + 2.5 * scale], np.array([0.3, 1]) * path.arc[-1])
            )
            near = min(near, far - 1)
            ends.append(
                End(
                    node,
                    path.rows[near, :3],
                    unit(path.rows[near, :3] - path.rows[far, :3]),
                    radius,
                    float(path.arc[near]),
                )
            )
    return ends


def cut_back(graph: Graph, end: End) -> None:
    """Make a free end's path stop at `end.point`."""
    old = graph.at[end.node][0]
    path = old.starting_at(end.node)
    graph.remove(old)
    kept = path.rows[min(int(np.searchsorted(path.arc, end.behind_mm - 1e-6)), len(path.arc) - 2) :]
    graph.add(Path(path.ends, kept))


def trim_ends(graph: Graph) -> None:
    """Drop the last steps of each free end, which may bend into a corner."""
    for end in free_ends(graph):
        cut_back(graph, end)


def finish_ends(lines: Lines, image: Image) -> tuple[Lines, np.ndarray]:
    """Run each free end on to a flat end of the lumen, or to the centre of a dome.

    Also gives, by node, which are domes.
    """
    free = lines.degree == 1
    tip, inward, domes = (
        lines.ends[free],
        np.broadcast_to([1, -1], free.shape)[free],
        np.zeros(lines.nodes.max() + 1, bool),
    )
    if not len(tip):
        return lines, domes
    points, outward = lines.points[tip], lines.tangents[tip] * -inward[:, None]
    level, axes = (image.at(points) + image.levels.background) / 2, across(outward)
    wall = image.cast(points, axes, (level, image.voxel_mm / 2, 2 * lines.radius[tip] + 2 * image.voxel_mm, 0), 8)[0]
    radius = np.sort(wall, axis=1)[:, 3].clip(0.3 * image.voxel_mm)
    step = (lines.length / (np.diff(lines.starts) - 1))[lines.branch[tip]]
    back = (tip + inward * np.ceil(2 * (radius + image.voxel_mm) / step).astype(int)).clip(
        *lines.ends[lines.branch[tip]].T
    )
    bend = (lines.tangents[tip] - lines.tangents[back]) / (lines.s[tip] - lines.s[back])[:, None]
    bend *= (
        np.minimum(1, 0.3 / (radius * norm(bend)).clip(1e-9))[:, None]
        * (np.abs(lines.s[tip] - lines.s[back]) > 2 * radius)[:, None]
    )

    def onward(distance: np.ndarray) -> np.ndarray:
        return points[:, None] + distance[..., None] * outward[:, None] + distance[..., None] ** 2 / 2 * bend[:, None]

    # Five parallel probes: along the axis, and at 0.6 of the radius, where a dome falls short by 0.2 of it.
    along = np.linspace(0, 1, 40) * (3.5 * radius + 4 * image.voxel_mm)[:, None]
    places = (
        onward(along)[:, None]
        + (0.6 * radius[:, None, None] * np.concatenate([0 * axes[:, :1], axes, -axes], axis=1))[:, :, None]
    )
    values = image.at(places) - image.levels.background
    inside = np.minimum(values / values[..., :1].clip(1e-6) - 0.5, image.room(places) / image.voxel_mm)
    reach = (0.5 + 3 * np.minimum.accumulate(inside, axis=2)).clip(0, 1)[..., 1:].sum(axis=2) * along[:, 1:2] + along[
        :, 1:2
    ] / 2
    is_dome = domes[lines.nodes[free]] = reach[:, 0] - np.sort(reach[:, 1:], axis=1)[:, 2:].mean(axis=1) > 0.08 * radius
    further = np.maximum(reach[:, 0], np.median(reach, axis=1)) - is_dome * radius
    added = onward(further.clip(0.01)[:, None] * [0.25, 0.5, 0.75, 1])
    added[inward > 0] = added[inward > 0, ::-1]
    where = np.repeat(tip + (inward < 0), 4)
    starts = lines.starts + 4 * np.cumsum([0, *free.sum(axis=1)])
    grown = Lines(
        np.insert(lines.points, where, added.reshape(-1, 3), axis=0),
        np.insert(lines.radius, where, np.repeat(lines.radius[tip], 4)),
        starts,
        lines.nodes,
    )
    return grown, domes
