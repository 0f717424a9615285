"""Free ends: where each really stops, and why."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpucad.geometry import across, norm, quantile, unit
from gpucad.vessels.centreline.echoes import Depth, in_a_sheet
from gpucad.vessels.centreline.graph import Graph, Path, along
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.lumen.image import Image

CALIBRE_WITHIN_MM = 8.0
"""A vessel shows its calibre within this distance of its tip, and what a slanting cut takes."""
ON_AXIS = 0.85
"""A path is on the axis once its ball is this share of that calibre."""
SLANT_RADII = 8.0
"""A face that cuts a vessel at 15 degrees draws its path off the axis for this far."""
TRIED_RADII = np.arange(0, SLANT_RADII + 1, 0.6)
PROBE_OFFSET, DOME_LEAD, FLAT_LEAD = 0.6, 0.08, 0.11
"""In radii. A dome falls short by 0.2 at that offset from the axis, and a flat end by nothing."""
FLAT_VOXELS = 2.5
"""An end of less radius is too small to show that it is flat."""
PLAINLY_FLAT_MM = 3.5
"""A radius. The top of a small sac may be flat by chance."""
FADED = 0.65
"""An end that is less than this share as wide as the vessel behind it has faded away."""
IN_LUMEN = 0.1
"""Of the contrast. A tip that smoothing has left somewhere darker is not run on."""
ADDED = np.array([0.25, 0.5, 0.75, 1])


class EndKind(IntEnum):
    junction = 0
    cut = 1
    """By a face of the volume, or of a mask's box."""
    open = 2
    """By a rim of the surface."""
    flat = 3
    fading = 4
    dome = 5


@dataclass(frozen=True)
class Ends:
    """By node."""

    kind: np.ndarray
    is_rounded: np.ndarray
    goes_on: np.ndarray
    """Whether the vessel is known to continue, unseen: it is cut or open, or wide enough to be plainly flat."""


@dataclass(frozen=True)
class Tip:
    node: int
    point: np.ndarray
    """On the axis, a little behind the tip, where the path is still straight."""
    outward: np.ndarray
    radius: float
    """Of the vessel behind it."""
    behind_mm: float


def _calibre(path: Path) -> float:
    """The radius of the vessel behind a path's start."""
    radius = path.rows[0, 3]
    for radii in (2, SLANT_RADII / 2):
        radius = path.widest_within(min(CALIBRE_WITHIN_MM + radii * radius + path.arc[1], 0.7 * path.arc[-1]))
    return float(radius)


def _tip(node: int, path: Path, radius: float, corner_mm: float, voxel_mm: float) -> Tip:
    """The last steps of a path may bend into a corner of the vessel's end, for at least `corner_mm`."""
    scale, length = radius + voxel_mm, path.arc[-1]
    on_axis = min(path.arc[np.argmax(path.rows[:, 3] >= ON_AXIS * radius)], max(scale, corner_mm)) + 0.4 * scale
    most = max(0.3 * length, min(corner_mm, 0.7 * length))
    near, far = np.searchsorted(path.arc, np.minimum([on_axis, on_axis + 2.5 * scale], [most, length]))
    near = min(near, far - 1)
    return Tip(node, path.rows[near, :3], unit(path.rows[near, :3] - path.rows[far, :3]), radius, float(path.arc[near]))


def free_tips(graph: Graph, image: Image, depth: Depth) -> list[Tip]:
    """A path that narrows because its vessel does is round there. One that runs into a corner is in a wedge, or cut."""
    paths = {node: paths[0].starting_at(node) for node, paths in graph.at.items() if len(paths) == 1}
    if not paths:
        return []
    radius = np.array([_calibre(path) for path in paths.values()])
    tried_mm = (radius + graph.voxel_mm)[:, None] * TRIED_RADII
    rows = along(list(paths.values()), tried_mm)
    in_corner = in_a_sheet(rows[:, 1:-1], rows[:, 2:, :3] - rows[:, :-2, :3], depth, graph.voxel_mm)
    in_corner |= image.to_cut(rows[:, 1:-1, :3]) < rows[:, 1:-1, 3] + graph.voxel_mm
    in_corner[:, 0] |= in_corner[:, 1]  # At the very tip, the wedge may be thinner than a voxel.
    corner_mm = tried_mm[np.arange(len(radius)), 1 + np.cumprod(in_corner, axis=1).sum(axis=1)]
    return [_tip(node, path, radius[i], corner_mm[i], graph.voxel_mm) for i, (node, path) in enumerate(paths.items())]


def cut_back(graph: Graph, tip: Tip) -> None:
    """Make a free end's path stop at `tip.point`."""
    old = graph.at[tip.node][0]
    path = old.starting_at(tip.node)
    graph.remove(old)
    kept = path.rows[min(int(np.searchsorted(path.arc, tip.behind_mm - 1e-6)), len(path.arc) - 2) :]
    graph.add(Path(path.ends, kept))


@dataclass(frozen=True)
class _Course:
    """How the free ends would carry on. A row each."""

    points: np.ndarray
    outward: np.ndarray
    bend: np.ndarray
    radius: np.ndarray

    @classmethod
    def of(cls, lines: Lines, tip: np.ndarray, inward: np.ndarray, image: Image) -> "_Course":
        points, outward, voxel = lines.points[tip], lines.tangents[tip] * -inward[:, None], image.voxel_mm
        level = (image.at(points) + image.levels.background) / 2
        wall = image.cast(points, across(outward), (level, voxel / 2, 2 * lines.radius[tip] + 2 * voxel, 0), 8)[0]
        radius = np.sort(wall, axis=1)[:, 3].clip(0.3 * voxel)
        steps = np.ceil(2 * (radius + voxel) / lines.step[tip]).astype(int)
        back = (tip + inward * steps).clip(*lines.ends[lines.branch[tip]].T)
        behind = lines.s[tip] - lines.s[back]
        bend = (lines.tangents[tip] - lines.tangents[back]) / behind[:, None]
        # No bend is carried on that is tighter than about three radii, or was seen over less than a diameter.
        believed = np.minimum(1, 0.3 / (radius * norm(bend)).clip(1e-9)) * (np.abs(behind) > 2 * radius)
        return cls(points, outward, bend * believed[:, None], radius)

    def at(self, distance: np.ndarray) -> np.ndarray:
        """[ends, n, 3] from [ends, n]."""
        far = distance[..., None]
        return np.asarray(self.points[:, None] + far * self.outward[:, None] + far**2 / 2 * self.bend[:, None])

    def lumen_ahead(self, image: Image) -> np.ndarray:
        """[ends, 5]: how far the lumen goes on along the axis, and along four parallel lines round it."""
        radii = np.where(image.to_cut(self.points) < 2 * self.radius, 3.5 + SLANT_RADII, 3.5)
        along, axes = np.linspace(0, 1, 40) * (radii * self.radius + 4 * image.voxel_mm)[:, None], across(self.outward)
        offsets = PROBE_OFFSET * self.radius[:, None, None] * np.concatenate([0 * axes[:, :1], axes, -axes], axis=1)
        places = self.at(along)[:, None] + offsets[:, :, None]
        values = image.at(places) - image.levels.background
        inside = np.minimum(values / values[..., :1].clip(1e-6) - 0.5, image.room(places) / image.voxel_mm)
        steps = (0.5 + 3 * np.minimum.accumulate(inside, axis=2)).clip(0, 1)[..., 1:].sum(axis=2)
        return np.asarray((steps + 0.5) * along[:, 1:2])


def _grown(lines: Lines, tip: np.ndarray, inward: np.ndarray, added: np.ndarray) -> Lines:
    added = np.where(inward[:, None, None] > 0, added[:, ::-1], added)
    where = np.repeat(tip + (inward < 0), len(ADDED))
    return Lines(
        np.insert(lines.points, where, added.reshape(-1, 3), axis=0),
        np.insert(lines.radius, where, np.repeat(lines.radius[tip], len(ADDED))),
        lines.starts + len(ADDED) * np.cumsum([0, *np.sum(lines.degree == 1, axis=1)]),
        lines.nodes,
    )


def _has_faded(lines: Lines, tip: np.ndarray, inward: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Against four points behind each tip, about a width apart."""
    steps = np.rint(np.arange(1, 5)[:, None] * 2 * (radius + 1) / lines.step[tip]).astype(int)
    behind = (tip + inward * steps).clip(*lines.ends[lines.branch[tip]].T).T
    return np.asarray(lines.radius[tip] < FADED * quantile(lines.radius[behind], ~lines.in_junction[behind], 0.5))


def _kinds(course: _Course, ahead: np.ndarray, wall: np.ndarray, has_faded: np.ndarray, image: Image) -> np.ndarray:
    (rim, rim_radius), radius = image.nearest_opening(wall), course.radius
    is_flat = np.abs(ahead[:, :1] - (ahead[:, 1:3] + ahead[:, 3:]) / 2).max(axis=1) < FLAT_LEAD * radius
    is_plainly_flat = is_flat & (radius >= FLAT_VOXELS * image.voxel_mm)
    kinds = {
        EndKind.open: (norm(rim - wall) < rim_radius + radius / 2) & (rim_radius > radius / 2),
        EndKind.cut: image.room(wall) < np.maximum(radius / 2, image.voxel_mm),
        EndKind.fading: (has_faded | (radius < image.voxel_mm)) & ~is_plainly_flat,
        EndKind.flat: is_flat,
    }
    return np.asarray(np.select(list(kinds.values()), list(kinds), EndKind.dome))


def finish_ends(lines: Lines, image: Image) -> tuple[Lines, Ends]:
    """Run each free end on to the middle of its cap, or to the centre of its dome, and say what kind of end it is."""
    free, nodes = lines.degree == 1, lines.nodes.max() + 1
    ends = Ends(np.zeros(nodes, int), np.zeros(nodes, bool), np.zeros(nodes, bool))
    if not free.any():
        return lines, ends
    tip, inward, node = lines.ends[free], np.broadcast_to([1, -1], free.shape)[free], lines.nodes[free]
    course = _Course.of(lines, tip, inward, image)
    ahead, radius = course.lumen_ahead(image), course.radius
    to_wall = np.maximum(ahead[:, 0], np.median(ahead, axis=1)) * (image.at(course.points) > image.levels.at(IN_LUMEN))
    wall = course.at(to_wall[:, None])[:, 0]

    kind = ends.kind[node] = _kinds(course, ahead, wall, _has_faded(lines, tip, inward, radius), image)
    is_open, is_unseen = kind == EndKind.open, (kind == EndKind.open) | (kind == EndKind.cut)
    ends.goes_on[node] = is_unseen | (kind == EndKind.flat) & (radius > PLAINLY_FLAT_MM)
    ends.is_rounded[node] = ahead[:, 0] - np.sort(ahead[:, 1:], axis=1)[:, 2:].mean(axis=1) > DOME_LEAD * radius

    added = course.at((to_wall - (ends.is_rounded[node] & ~is_unseen) * radius).clip(0.01)[:, None] * ADDED)
    added[is_open] += ADDED[:, None] * (image.nearest_opening(wall)[0] - wall)[is_open, None]
    return _grown(lines, tip, inward, added), ends
