"""The measured tree: everything that is known of the vessels before any finding is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from gpucad.backends import Backend
from gpucad.errors import RefusedError
from gpucad.scan import Scan, transform
from gpucad.vessels.centreline.gaps import Gap, bridge_gaps
from gpucad.vessels.centreline.graph import Graph
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.centreline.roots import find_roots, towards_root
from gpucad.vessels.centreline.skeleton import Medial, medial_graph, skeleton_edges
from gpucad.vessels.centreline.tips import finish_ends, trim_ends
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.lumen.segment import NOT_VASCULAR, segment
from gpucad.vessels.measure.sections import Sections, centred, measure, roughly_smoothed

MIN_ROUND_SHARE, MIN_LENGTH_IN_RADII = 0.5, 3.0
MIN_ROUND_OVERALL, MIN_RUN_IN_DIAMETERS = 0.66, 3.0
FEW_BRANCHES = 24
VOXEL_RANGE_MM = (0.005, 6.0)


@dataclass(frozen=True, eq=False)
class Tree:
    image: Image
    lumen: np.ndarray
    """Rising flat indices."""
    threshold: float | None
    medial: Medial
    lines: Lines
    """Each branch runs away from its root."""
    sections: Sections
    roots: np.ndarray
    """Nodes."""
    domes: np.ndarray
    """By node: whether it is a free end that is rounded, not cut flat."""
    gaps: list[Gap]
    bridges: int

    @cached_property
    def diameters(self) -> np.ndarray:
        return branch_diameters(self.lines, self.sections)


def branch_diameters(lines: Lines, sections: Sections) -> np.ndarray:
    """[branches, 3]: means of the largest, smallest and mean diameter over reliable sections; NaN
    where there are none.
    """
    counts = np.bincount(lines.branch, sections.reliable)
    largest, smallest = (
        np.bincount(lines.branch, d * sections.reliable) for d in (sections.max_diameter, sections.min_diameter)
    )
    return np.stack([largest, smallest, (largest + smallest) / 2], axis=1) / np.where(counts, counts, np.nan)[:, None]


def widths(lines: Lines, sections: Sections) -> np.ndarray:
    """Each branch's mean diameter, or that of its inscribed balls where no section is reliable."""
    mean = branch_diameters(lines, sections)[:, 2]
    return np.where(np.isnan(mean), 2 * np.bincount(lines.branch, lines.radius) / np.diff(lines.starts), mean)


def _vessel_branches(lines: Lines, sections: Sections, image: Image) -> np.ndarray:
    """The branches of those pieces that are long and round enough to be vessels."""
    piece = lines.piece
    of_point, step = piece[lines.branch], (lines.length / np.diff(lines.starts))[lines.branch]
    length, round_length = np.bincount(of_point, step), np.bincount(of_point, step * sections.is_round)
    is_long = length**2 > MIN_LENGTH_IN_RADII * np.bincount(of_point, step * lines.radius)
    is_volume = image.kind == "volume"
    # Bone and noise make a thicket of branches that are not round. Two vessels side by side make only a few.
    is_thicket = is_volume and len(lines.nodes) > FEW_BRANCHES
    is_round = round_length > MIN_ROUND_SHARE / (1 if is_thicket else 2) * length
    is_vessel = is_long & is_round & (np.bincount(of_point, sections.is_round) >= 5)
    in_diameters = step * sections.is_round / sections.diameter.clip(2 * image.voxel_mm)
    longest = np.bincount(lines.branch, in_diameters)[is_vessel[piece]].max(initial=0)
    if not is_vessel.any() or (is_volume and longest < MIN_RUN_IN_DIAMETERS / (1 + (sections.is_round.mean() > 0.9))):
        raise RefusedError(NOT_VASCULAR.format("nothing in it is long and round like a vessel"))
    if is_thicket and round_length[is_long].sum() < MIN_ROUND_OVERALL * length[is_long].sum():
        cause = "what is bright in it is mostly not round, like bone, or vessels that cannot be parted from it"
        raise RefusedError(NOT_VASCULAR.format(cause))
    # In a mask or a surface, the user has already said that all of it is vessel.
    return np.flatnonzero(is_vessel[piece] | (image.kind != "volume"))


def measure_tree(
    scan: Scan,
    backend: Backend,
    kind: str | None = None,
    threshold: float | None = None,
    roots: Sequence[Sequence[float]] = (),
) -> Tree:
    """`scan` is in canonical order, on the host."""
    if not VOXEL_RANGE_MM[0] <= scan.spacing_mm.min() <= scan.spacing_mm.max() <= VOXEL_RANGE_MM[1]:
        sizes = " x ".join(f"{size:.3g}" for size in scan.spacing_mm[::-1])
        raise RefusedError(
            f"the voxels are {sizes} mm, outside {VOXEL_RANGE_MM[0]} to {VOXEL_RANGE_MM[1]:g} mm. Check the "
            "header, or give --units."
        )
    image, lumen, used = segment(scan, kind, threshold, backend)
    medial = medial_graph(lumen, image)
    graph = Graph.of(medial, skeleton_edges(medial, image.voxel_mm), image.voxel_mm)
    graph.simplify()
    ridges, gaps = bridge_gaps(graph, image)
    trim_ends(graph)
    paths = [path for path in graph.paths if path.arc[-1] > 0]
    if not paths:
        raise RefusedError(NOT_VASCULAR.format("nothing in it is long and round like a vessel"))

    rows, (names, nodes) = (
        np.vstack([path.rows for path in paths]),
        np.unique([path.ends for path in paths], return_inverse=True),
    )
    lines = Lines(rows[:, :3], rows[:, 3], np.cumsum([0, *(len(path.rows) for path in paths)]), nodes.reshape(-1, 2))
    step = max(min(0.5, 1.7 * image.voxel_mm), 0.6 * image.voxel_mm)
    lines, domes = finish_ends(centred(roughly_smoothed(lines, image, step), image, step), image)
    lines = centred(lines, image, step)
    sections = measure(lines, image)
    kept = _vessel_branches(lines, sections, image)
    index = lumen.index
    if image.kind == "volume":
        pieces = medial.piece[
            np.concatenate(
                [names[lines.nodes[kept].ravel()], [node for ridge in ridges for node in ridge.nodes]]
            ).astype(int)
        ]
        index = index[np.isin(medial.piece, pieces)[medial.node_of_voxel]]
    if ridges:
        cells = np.rint(transform(image.to_index, np.vstack([ridge.points for ridge in ridges]))).astype(int)
        index = np.sort(np.append(index, np.ravel_multi_index(tuple(cells.T), lumen.shape, mode="clip")))
        index = index[np.diff(index, prepend=-1) != 0]  # np.unique hashes, which is far slower on a whole lumen.

    lines, rows = lines.subset(kept)
    sections = sections.take(rows)
    width = widths(lines, sections)
    found = find_roots(lines, width, np.bincount(lines.branch, sections.reliable) * step > width, domes, roots)
    order = np.argsort(-width, kind="stable")
    lines, rows = lines.subset(order, towards_root(lines, width, found)[order])
    return Tree(image, index, used, medial, lines, sections.take(rows), found, domes, gaps, len(ridges))


def lumen_covered(tree: Tree) -> float:
    """The share of the lumen within two local radii of a centreline, from an even sample of it."""
    points = tree.image.position(tree.lumen[:: len(tree.lumen) // 20_000 + 1])
    reach = np.maximum(2 * tree.lines.radius, tree.sections.diameter * tree.sections.is_round)
    balls = KDTree(points).query_ball_point(tree.lines.points, reach, return_sorted=False)
    return len(np.unique(np.concatenate(balls))) / len(points)
