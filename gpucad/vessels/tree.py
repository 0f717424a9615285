"""The measured tree: everything that is known of the vessels before any finding is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from gpucad.backends import Backend
from gpucad.backends.cpu_label import components
from gpucad.errors import RefusedError
from gpucad.geometry import norm
from gpucad.scan import Scan, transform
from gpucad.vessels.ends import Gap, bridge_gaps, finish_ends, trim_ends
from gpucad.vessels.graph import Graph
from gpucad.vessels.image import Image
from gpucad.vessels.lines import Lines
from gpucad.vessels.sections import Sections, centred, measure, roughly_smoothed
from gpucad.vessels.segment import NOT_VASCULAR, segment
from gpucad.vessels.skeleton import Medial, medial_graph, skeleton_edges

MIN_ROUND_SHARE, MIN_LENGTH_IN_RADII = 0.5, 3.0
MIN_ROUND_OVERALL, MIN_RUN_IN_DIAMETERS = 0.66, 3.0
FEW_BRANCHES = 24
MAX_ROOT_MISS_MM = 20.0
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
    def pieces(self) -> np.ndarray:
        """The connected piece of each branch."""
        return _pieces(self.lines)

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


def _pieces(lines: Lines) -> np.ndarray:
    return components(lines.nodes.max() + 1, *lines.nodes.T)[1][lines.nodes[:, 0]]


def _vessel_branches(lines: Lines, sections: Sections, image: Image) -> np.ndarray:
    """The branches of those pieces that are long and round enough to be vessels."""
    piece = _pieces(lines)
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


def _find_roots(
    lines: Lines, width: np.ndarray, is_measured: np.ndarray, domes: np.ndarray, given: Sequence[Sequence[float]]
) -> np.ndarray:
    """Each piece's widest open end, and any other wide one that feeds its junction.

    A given point overrides its piece's.
    """
    piece, free, node = np.repeat(_pieces(lines), 2), lines.degree.ravel() == 1, lines.nodes.ravel()
    near_end = lines.from_ends < np.minimum(10 * width, 0.5 * lines.length)[lines.branch, None] + 1e-6
    at_end = np.stack(
        [np.bincount(lines.branch, lines.radius * near) / np.bincount(lines.branch, near) for near in near_end.T],
        axis=1,
    )
    # A short blind branch may be an aneurysm, however wide.
    stub = np.repeat((lines.length / (3 * width)).clip(0.3, 1), 2) ** (0.3 + 0.7 * domes[node])
    size = np.repeat(width, 2) * (at_end / at_end.mean(axis=1, keepdims=True)).ravel()
    # A trunk that fades away has no clean end. The end of it that feeds the least then stands in for one.
    fed = (np.bincount(node, np.repeat(width**3 * is_measured, 2))[node] / np.repeat(width, 2) ** 3 - 1).clip(0)
    merit = size * np.where(
        free, stub * (1 - 0.08 * domes[node]), 0.7 * np.repeat(is_measured, 2) / (1 + 3 * fed) + 1e-3
    )
    best, widest = np.zeros(piece.max() + 1), np.zeros(node.max() + 1)
    np.maximum.at(best, piece, merit)
    np.maximum.at(widest, node, np.repeat(width, 2))
    feeds = (np.repeat(width, 2) == widest[lines.nodes[:, ::-1].ravel()]) & (lines.degree[:, ::-1].ravel() > 2)
    chosen = free & feeds & (merit > 0.8 * best[piece])
    chosen[np.flatnonzero(merit == best[piece])[np.unique(piece[merit == best[piece]], return_index=True)[1]]] = True
    asked = []
    for point in given:
        apart = norm(lines.points - np.array(point))
        if apart.min() > MAX_ROOT_MISS_MM:
            raise RefusedError(
                f"the root {tuple(point)} lies {apart.min():.0f} mm from any vessel. Give a point in one, in "
                "LPS millimetres."
            )
        branch = lines.branch[apart.argmin()]
        asked.append(2 * branch + int(np.argmin(lines.from_ends[apart.argmin()] + 1e6 * (lines.degree[branch] > 1))))
    chosen &= ~np.isin(piece, piece[asked])
    chosen[asked] = True
    return np.unique(node[chosen])


def _towards_root(lines: Lines, width: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Whether each branch runs towards its root, by the least resistance to flow."""
    count, resistance = lines.nodes.max() + 1, lines.length / width**4 + 1e-9
    order = np.argsort(resistance, kind="stable")
    order = order[np.unique(np.sort(lines.nodes[order], axis=1) @ [count, 1], return_index=True)[1]]
    matrix = csr_array((resistance[order], tuple(lines.nodes[order].T.astype(np.int32))), shape=(count, count))
    distance = dijkstra(matrix, directed=False, indices=roots, min_only=True)
    return distance[lines.nodes[:, 0]] > distance[lines.nodes[:, 1]]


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
    found = _find_roots(lines, width, np.bincount(lines.branch, sections.reliable) * step > width, domes, roots)
    order = np.argsort(-width, kind="stable")
    lines, rows = lines.subset(order, _towards_root(lines, width, found)[order])
    return Tree(image, index, used, medial, lines, sections.take(rows), found, domes, gaps, len(ridges))


def lumen_covered(tree: Tree) -> float:
    """The share of the lumen within two local radii of a centreline, from an even sample of it."""
    points = tree.image.position(tree.lumen[:: len(tree.lumen) // 20_000 + 1])
    reach = np.maximum(2 * tree.lines.radius, tree.sections.diameter * tree.sections.is_round)
    balls = KDTree(points).query_ball_point(tree.lines.points, reach, return_sorted=False)
    return len(np.unique(np.concatenate(balls))) / len(points)
