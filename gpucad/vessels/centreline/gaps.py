"""Gaps between free ends, which hide a tight stenosis or an occlusion."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from gpucad.geometry import across, norm, unit
from gpucad.vessels.centreline.graph import Graph, Path
from gpucad.vessels.centreline.tips import End, cut_back, free_ends
from gpucad.vessels.lumen.image import Image

MAX_GAP_MM = 30.0
MIN_RIDGE = 0.035


@dataclass(frozen=True)
class Gap:
    """Two ends that face each other with no lumen between."""

    ends: tuple[End, End]
    fit: float


@dataclass(frozen=True)
class Bridge:
    nodes: tuple[int, int]
    points: np.ndarray


def _facing(ends: list[End], voxel_mm: float) -> list[Gap]:
    if len(ends) < 2:
        return []
    points, outward, radius = (
        np.array([getattr(end, name) for end in ends]) for name in ("point", "outward", "radius")
    )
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
    bend = (first.outward + second.outward) - unit(second.point - first.point) * (
        (first.outward + second.outward) @ unit(second.point - first.point)
    )
    curve = chord + 0.5 * length * t * (1 - t) * bend
    reach = min(first.radius, second.radius) + image.voxel_mm
    offsets = (np.indices((15, 15)).reshape(2, -1).T - 7) * (reach / 5)
    grid = curve[:, None] + offsets @ across(unit(second.point - first.point))
    values = ndimage.gaussian_filter1d(image.at(grid), 2, axis=0)
    inner = norm(offsets) <= reach
    contrast = (values - np.percentile(values[:, ~inner], 60, axis=1)[:, None])[:, inner]
    gain, moves = (
        np.log(contrast.clip(1e-3 * image.levels.contrast)),
        0.4 * (norm(offsets[inner, None] - offsets[inner]) / step) ** 2,
    )
    best, choices = gain[0] - moves[inner.sum() // 2], []
    for row in gain[1:]:
        options = best - moves
        choices.append(options.argmax(axis=1))
        best = options.max(axis=1) + row
    line = [int(np.argmax(best - moves[inner.sum() // 2]))]
    for choice in choices[::-1]:
        line.append(int(choice[line[-1]]))
    steps = np.arange(len(t)), line[::-1]
    if contrast[steps].min() < max(MIN_RIDGE * image.levels.contrast, 1.3 * image.levels.noise):
        return None
    return grid[:, inner][steps]


def bridge_gaps(graph: Graph, image: Image) -> tuple[list[Bridge], list[Gap]]:
    """Join ends along the ridge of the image where it has one. Gives those ridges, and the gaps that have none."""
    ridges, open_gaps = [], []
    used: set[int] = set()
    for gap in _facing(free_ends(graph), graph.voxel_mm):
        first, second = gap.ends
        if {first.node, second.node} & used or (
            graph.at[first.node] == graph.at[second.node] and graph.at[first.node][0].arc[-1] < MAX_GAP_MM
        ):
            continue
        used |= {first.node, second.node}
        ridge = None if image.kind == "mask" else _ridge(gap, image)
        if ridge is None:
            open_gaps.append(gap)
            continue
        ridges.append(Bridge((first.node, second.node), ridge))
        for end in gap.ends:
            cut_back(graph, end)
        tips = [graph.at[end.node][0].starting_at(end.node).rows[0] for end in gap.ends]
        middle = np.column_stack([ridge, np.full(len(ridge), graph.voxel_mm / 2)])[1:-1]
        graph.add(Path((first.node, second.node), np.vstack([tips[0], middle, tips[1]])))
        graph.heal(first.node, second.node)
    return ridges, open_gaps
