"""Free ends: gaps between them that hide a tight stenosis or an occlusion, and where each really stops."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, norm, unit
from gpucad.vessels.graph import Graph, Path
from gpucad.vessels.image import Image

MAX_GAP_MM = 30.0
MIN_RIDGE = 0.035


@dataclass(frozen=True)
class End:
    node: int
    point: np.ndarray
    """On the axis, a little behind the tip, where the path is still straight."""
    outward: np.ndarray
    radius: float
    """Of the vessel behind it."""
    behind_mm: float


@dataclass(frozen=True)
class Gap:
    """Two ends that face each other with no lumen between."""

    ends: tuple[End, End]
    fit: float


@dataclass(frozen=True)
class Bridge:
    nodes: tuple[int, int]
    points: np.ndarray


def free_ends(graph: Graph) -> list[End]:
    ends = []
    for node, paths in graph.at.items():
        if len(paths) == 1:
            path = paths[0].starting_at(node)
            radius = float(path.rows[path.arc <= min(8 + 2 * path.rows[0, 3], 0.6 * path.arc[-1]), 3].max())
            # The last steps of a path may bend into a corner of the vessel's end.
            near, far = np.searchsorted(path.arc, np.minimum(np.array([0.7, 3]) * (radius + graph.voxel_mm), np.array([0.3, 1]) * path.arc[-1]))
            near = min(near, far - 1)
            ends.append(End(node, path.rows[near, :3], unit(path.rows[near, :3] - path.rows[far, :3]), radius, float(path.arc[near])))
    return ends


def _facing(ends: list[End], voxel_mm: float) -> list[Gap]:
    if len(ends) < 2:
        return []
    points, outward, radius = (np.array([getattr(end, name) for end in ends]) for name in ("point", "outward", "radius"))
    a, b = KDTree(points).query_pairs(MAX_GAP_MM, output_type="ndarray").T
    apart, towards = norm(points[b] - points[a]), unit(points[b] - points[a])
    aims = np.sum(outward[a] * towards, axis=1), -np.sum(outward[b] * towards, axis=1)
    narrow, wide = np.minimum(radius[a], radius[b]), np.maximum(radius[a], radius[b])
    fit = np.minimum(*aims) - 0.2 * apart / MAX_GAP_MM
    kept = np.flatnonzero((fit > 0.6) & (apart < 14 * narrow + 6 * voxel_mm) & (wide < 2 * narrow + voxel_mm))
    return [Gap((ends[a[i]], ends[b[i]]), float(fit[i])) for i in kept[np.lexsort((b[kept], a[kept], -fit[kept]))]]


def _ridge(gap: Gap, image: Image) -> np.ndarray | None:
    """The brightest smooth line across a gap, if it stands above what lies round it all the way."""
    first, second = gap.ends
    length, step = float(norm(second.point - first.point)), image.voxel_mm / 2
    t = np.linspace(0, 1, max(int(length / step), 3))[:, None]
    chord = first.point + t * (second.point - first.point)
    bend = (first.outward + second.outward) - unit(second.point - first.point) * ((first.outward + second.outward) @ unit(second.point - first.point))
    curve = chord + 0.5 * length * t * (1 - t) * bend
    reach = min(first.radius, second.radius) + image.voxel_mm
    offsets = (np.indices((15, 15)).reshape(2, -1).T - 7) * (reach / 5)
    grid = curve[:, None] + offsets @ across(unit(second.point - first.point))
    values = ndimage.gaussian_filter1d(image.at(grid), 2, axis=0)
    inner = norm(offsets) <= reach
    contrast = (values - np.percentile(values[:, ~inner], 60, axis=1)[:, None])[:, inner]
    gain, moves = np.log(contrast.clip(1e-3 * image.levels.contrast)), 0.4 * (norm(offsets[inner, None] - offsets[inner]) / step) ** 2
    best, choices = gain[0] - moves[inner.sum() // 2], []
    for row in gain[1:]:
        options = best - moves
        choices.append(options.argmax(axis=1))
        best = options.max(axis=1) + row
    line = [int(np.argmax(best - moves[inner.sum() // 2]))]
    for choice in choices[::-1]:
        line.append(int(choice[line[-1]]))
    steps = np.arange(len(t)), line[::-1]
    if contrast[steps].min() < max(MIN_RIDGE * image.levels.contrast, 2.2 * image.levels.noise):
        return None
    return grid[:, inner][steps]


def _cut_back(graph: Graph, end: End, then: np.ndarray) -> None:
    """Make a free end's path stop at `end.point`, and go on through the rows `then`."""
    old = graph.at[end.node][0]
    path = old.starting_at(end.node)
    graph.remove(old)
    kept = path.rows[min(int(np.searchsorted(path.arc, end.behind_mm - 1e-6)), len(path.arc) - 2) :]
    graph.add(Path(path.ends, np.vstack([then[::-1], kept])))


def bridge_gaps(graph: Graph, image: Image) -> tuple[list[Bridge], list[Gap]]:
    """Join ends along the ridge of the image where it has one. Gives those ridges, and the gaps that have none."""
    ridges, open_gaps, used = [], [], set()
    for gap in _facing(free_ends(graph), graph.voxel_mm):
        first, second = gap.ends
        if {first.node, second.node} & used or (graph.at[first.node] == graph.at[second.node] and graph.at[first.node][0].arc[-1] < MAX_GAP_MM):
            continue
        used |= {first.node, second.node}
        ridge = None if image.kind == "mask" else _ridge(gap, image)
        if ridge is None:
            open_gaps.append(gap)
            continue
        ridges.append(Bridge((first.node, second.node), ridge))
        for end in gap.ends:
            _cut_back(graph, end, np.zeros((0, 4)))
        tips = [graph.at[end.node][0].starting_at(end.node).rows[0] for end in gap.ends]
        middle = np.column_stack([ridge, np.full(len(ridge), graph.voxel_mm / 2)])[1:-1]
        graph.add(Path((first.node, second.node), np.vstack([tips[0], middle, tips[1]])))
        graph.heal(first.node, second.node)
    return ridges, open_gaps


def finish_ends(graph: Graph, image: Image) -> dict[int, float]:
    """Run each path straight on to a flat end, or to the centre of a round one. Gives each end's roundness, 0 to 1."""
    ends = free_ends(graph)
    if not ends:
        return {}
    points, outward, behind = (np.array([getattr(end, name) for end in ends]) for name in ("point", "outward", "behind_mm"))
    level = (image.at(points) + image.levels.background) / 2
    axes = across(outward)
    wall = image.cast(points, axes, (level, image.voxel_mm / 2, np.array([2 * end.radius for end in ends]), 0), 8)[0]
    points = points + np.einsum("nk,nkx->nx", wall @ ray_directions(8) / 4, axes)
    radius = np.median(wall, axis=1)
    # Five parallel probes: along the axis, and at 0.7 of the radius, where a ball falls short by 0.286 of it.
    probes = points[:, None] + 0.7 * radius[:, None, None] * np.concatenate([0 * axes[:, :1], axes, -axes], axis=1)
    along = np.linspace(0, 1, 48) * (behind + 3 * radius + 2 * image.voxel_mm)[:, None]
    places = probes[:, :, None] + along[:, None, :, None] * outward[:, None, None]
    inside = ((image.at(places) - level[:, None, None]) / (level - image.levels.background).clip(1e-6)[:, None, None]).clip(-1, 1)
    inside = np.minimum.accumulate(np.minimum(inside, image.room(places) / image.voxel_mm), axis=2)
    reach = (0.5 + 2 * inside).clip(0, 1)[..., 1:].sum(axis=2) * along[:, 1:2]
    roundness = ((reach[:, 0] - reach[:, 1:].mean(axis=1)) / (0.286 * radius.clip(1e-6))).clip(0, 1)
    roundness = np.where(roundness < 0.35, 0, roundness)
    for end, point, further, size in zip(ends, points, (reach[:, 0] - roundness * radius).clip(0.05), radius, strict=True):
        _cut_back(graph, end, np.append(point + further * end.outward, min(size, end.radius))[None])
    return dict(zip((end.node for end in ends), roundness.tolist(), strict=True))
