"""The measured tree: everything that is known of the vessels before any finding is judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpucad.backends import Backend
from gpucad.errors import RefusedError
from gpucad.geometry import norm
from gpucad.scan import Scan, transform
from gpucad.vessels.centreline.bridges import bridge
from gpucad.vessels.centreline.echoes import drop_echoes
from gpucad.vessels.centreline.gaps import Gaps, facing
from gpucad.vessels.centreline.graph import Graph
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.centreline.roots import find_roots, towards_root
from gpucad.vessels.centreline.skeleton import Medial, medial_graph, skeleton_edges
from gpucad.vessels.centreline.tips import Ends, cut_back, finish_ends, free_tips
from gpucad.vessels.lumen.frame import grid_frame
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.lumen.segment import segment
from gpucad.vessels.lumen.sparse import Voxels, distinct
from gpucad.vessels.lumen.voids import filled
from gpucad.vessels.measure.likeness import NOT_ROUND, vessel_branches
from gpucad.vessels.measure.routes import Routes
from gpucad.vessels.measure.sections import Sections, centred, measure, roughly_smoothed
from gpucad.vessels.measure.tubes import Tubes

SAMPLING_BLUR, USUAL_BLUR, MAX_BLUR = 0.5, 0.9, 2.0
"""In voxels. The first is what a voxel's own extent and linear interpolation add up to."""
VOXEL_RANGE_MM = (0.005, 6.0)
STEP_MM, MIN_STEP_VOXELS, MAX_STEP_VOXELS = 0.5, 0.6, 1.7
"""Between sections. Closer ones would repeat each other, and further ones could miss a throat."""


class Balls(NamedTuple):
    """The inscribed balls along the ridge of the lumen's depth. Together they are the vessels."""

    points: np.ndarray
    radius: np.ndarray


@dataclass(frozen=True, eq=False)
class Tree:
    image: Image
    lumen: np.ndarray
    """Rising flat indices."""
    threshold: float | None
    balls: Balls
    lines: Lines
    """Each branch runs away from its root."""
    sections: Sections
    roots: np.ndarray
    """Nodes."""
    ends: Ends
    gaps: Gaps
    bridges: np.ndarray
    """[bridges, 2, 3]: the ends of each."""

    @cached_property
    def diameters(self) -> np.ndarray:
        return branch_diameters(self.lines, self.sections)

    @cached_property
    def routes(self) -> Routes:
        lines, sections, image = self.lines, self.sections, self.image
        # A section that is not round may lie partly outside the lumen, which is never narrower than its ball.
        diameter = np.maximum(sections.diameter, 2 * lines.radius * ~sections.is_round)
        sizes = diameter, sections.min_diameter, sections.max_diameter
        trust = sections.reliable, sections.is_round, sections.is_whole
        to_cut_mm = image.to_cut(lines.points)
        return Routes(lines, *sizes, *trust, self.ends.goes_on, to_cut_mm, image.voxel_mm, image.kind == "mask")

    @cached_property
    def tubes(self) -> Tubes:
        return Tubes.of(self.routes)

    @cached_property
    def blur_mm(self) -> np.ndarray:
        """Along the vessel, at each section."""
        image, seen = self.image, self.sections.blur_mm[np.isfinite(self.sections.blur_mm)]
        voxels = np.percentile(seen, 30) / image.voxel_mm if len(seen) else USUAL_BLUR
        voxel_along_mm = norm(self.lines.tangents @ image.to_index[:3, :3].T * image.spacing_mm**2)
        return np.asarray(np.clip(voxels * (image.kind == "volume"), SAMPLING_BLUR, MAX_BLUR) * voxel_along_mm)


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


def _centrelines(image: Image, lumen: Voxels, medial: Medial) -> tuple[Lines, list[np.ndarray], Gaps]:
    """The skeleton's paths, and the gaps that were bridged and left."""
    graph = Graph.of(medial, skeleton_edges(medial, image.voxel_mm), image.voxel_mm)
    graph.simplify()

    def depth(points: np.ndarray) -> np.ndarray:
        return np.asarray(medial.radius_of_voxel[lumen.find(image.cell(points))])

    drop_echoes(graph, depth)
    tips = free_tips(graph, image, depth)
    bridges = bridge(graph, tips, image, depth)
    tips = [tip for tip in tips if len(graph.at[tip.node]) == 1]
    for tip in tips:
        cut_back(graph, tip)
    paths = [path for path in graph.paths if path.arc[-1] > 0]
    if not paths:
        raise RefusedError(NOT_ROUND)
    rows, starts = np.vstack([path.rows for path in paths]), np.cumsum([0, *(len(path.rows) for path in paths)])
    nodes = np.unique([path.ends for path in paths], return_inverse=True)[1]
    return Lines(rows[:, :3], rows[:, 3], starts, nodes.reshape(-1, 2)), bridges, facing(tips, image.voxel_mm)


def _with_bridges(index: np.ndarray, bridges: list[np.ndarray], image: Image) -> np.ndarray:
    if not bridges:
        return index
    return distinct(np.append(index, image.cell(np.vstack(bridges))))


def _measured(image: Image, lumen: Voxels, threshold: float | None) -> Tree:
    """With no roots yet."""
    medial = medial_graph(lumen, image)
    lines, bridges, gaps = _centrelines(image, lumen, medial)
    step = max(min(STEP_MM, MAX_STEP_VOXELS * image.voxel_mm), MIN_STEP_VOXELS * image.voxel_mm)
    lines, ends = finish_ends(centred(roughly_smoothed(lines, image, step), image, step), image)
    lines, sections = measure(centred(lines, image, step), image)

    lines, rows = lines.subset(vessel_branches(lines, sections, image))
    crossed = lumen.find(image.cell(lines.points))
    is_vessel = np.isin(medial.piece, medial.piece[medial.node_of_voxel[crossed[crossed < len(lumen)]]])
    # In a mask or a surface, the user has already said that all of it is lumen.
    index = lumen.index[is_vessel[medial.node_of_voxel]] if image.kind == "volume" else lumen.index
    balls = Balls(medial.points[is_vessel], medial.radius[is_vessel])
    return Tree(
        image,
        _with_bridges(index, bridges, image),
        threshold,
        balls,
        lines,
        sections.take(rows),
        np.zeros(0, int),
        ends,
        gaps,
        np.reshape([way[[0, -1]] for way in bridges], (-1, 2, 3)),
    )


def _placed(tree: Tree, affine: np.ndarray) -> Tree:
    move = affine @ tree.image.to_index
    return replace(
        tree,
        image=tree.image.placed(affine),
        balls=tree.balls._replace(points=transform(move, tree.balls.points)),
        lines=replace(tree.lines, points=transform(move, tree.lines.points)),
        sections=replace(tree.sections, axes=tree.sections.axes @ move[:3, :3].T),
        gaps=tree.gaps._replace(ends=transform(move, tree.gaps.ends)),
        bridges=transform(move, tree.bridges),
    )


def _rooted(tree: Tree, given: Sequence[Sequence[float]]) -> Tree:
    """With its branches widest first, and running away from the roots."""
    lines, width = tree.lines, widths(tree.lines, tree.sections)
    roots = find_roots(
        lines, width, np.bincount(lines.branch, tree.sections.reliable * lines.step) > width, tree.ends, given
    )
    order = np.argsort(-width, kind="stable")
    lines, rows = lines.subset(order, towards_root(lines, width, roots)[order])
    return replace(tree, lines=lines, sections=tree.sections.take(rows), roots=roots)


def measure_tree(
    scan: Scan,
    backend: Backend,
    kind: str | None = None,
    threshold: float | None = None,
    roots: Sequence[Sequence[float]] = (),
) -> Tree:
    """`scan` is on the host."""
    if not VOXEL_RANGE_MM[0] <= scan.spacing_mm.min() <= scan.spacing_mm.max() <= VOXEL_RANGE_MM[1]:
        sizes = " x ".join(f"{size:.3g}" for size in scan.canonical().spacing_mm[::-1])
        raise RefusedError(
            f"the voxels are {sizes} mm, outside {VOXEL_RANGE_MM[0]} to {VOXEL_RANGE_MM[1]:g} mm. Check the "
            "header, or give --units."
        )
    image, lumen, used = segment(scan, kind, threshold, backend)
    tree = _measured(*filled(image.placed(grid_frame(image.affine)), lumen), used)
    return _rooted(_placed(tree, image.affine), roots)


def lumen_covered(tree: Tree) -> float:
    """The share of the lumen within two local radii of a centreline, from an even sample of it."""
    points = tree.image.position(tree.lumen[:: len(tree.lumen) // 20_000 + 1])
    reach = np.maximum(2 * tree.lines.radius, tree.sections.diameter * tree.sections.is_round)
    balls = KDTree(points).query_ball_point(tree.lines.points, reach, return_sorted=False)
    return len(np.unique(np.concatenate(balls))) / len(points)
