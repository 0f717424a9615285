"""Paths through the lumen that minimise the integral of 1/R, with its loops closed."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from gpucad.backends.tables import FORWARD
from gpucad.geometry import norm
from gpucad.graphs import components, follow
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.lumen.sparse import Voxels

MEDIAL_SLOPE = 0.5
"""A voxel is medial when no neighbour is deeper by this much a millimetre."""
COVER = 1.7


@dataclass(frozen=True)
class Medial:
    """The ridge of the distance transform as a graph. Every voxel of the lumen drains to one of its nodes."""

    points: np.ndarray
    radius: np.ndarray
    node_of_voxel: np.ndarray
    radius_of_voxel: np.ndarray
    """With one more, of less than 0, for any voxel outside the lumen."""
    edges: np.ndarray  # [2, edges]
    cost: np.ndarray
    piece: np.ndarray

    def matrix(self) -> csr_array:
        both = np.hstack([self.edges, self.edges[::-1]])
        return csr_array((np.tile(self.cost, 2), tuple(both)), shape=(len(self.radius),) * 2)


def medial_graph(lumen: Voxels, image: Image) -> Medial:
    count, table = len(lumen), lumen.neighbours[:, :-1]
    depth = np.append(lumen.depths(image.spacing_mm), np.float32(0))
    lengths = np.tile(norm(FORWARD * image.spacing_mm), 2).astype(np.float32)
    steepest, uphill = np.full(count, MEDIAL_SLOPE, np.float32), np.arange(count, dtype=np.int32)
    for row, length in zip(table, lengths, strict=True):
        slope = (depth.take(row) - depth[:-1]) / length
        np.copyto(uphill, row, where=slope > steepest)
        np.maximum(steepest, slope, out=steepest)
    is_medial = uphill == np.arange(count)
    node = np.append((np.cumsum(is_medial, dtype=np.int32) - 1).take(follow(uphill)), np.int32(-1))
    nodes, radius = int(is_medial.sum()), depth - np.float32(0.4 * image.spacing_mm.min())

    # Each pair of touching basins is one edge, through its widest crossing: sorting puts that crossing last.
    keys, width = [], (radius * (4095 / radius.max())).clip(1).astype(np.int64)
    for row in table[:13]:
        other = node.take(row)
        mine = np.flatnonzero((other != node[:-1]) & (other >= 0))
        a, b = node.take(mine).astype(np.int64), other.take(mine)
        keys.append(
            (np.minimum(a, b) * nodes + np.maximum(a, b)) << 12
            | np.minimum(width.take(mine), width.take(row.take(mine)))
        )
    crossings = np.sort(np.concatenate(keys))
    crossings = crossings[np.diff(crossings >> 12, append=-1) != 0]
    edges, neck = np.array(np.divmod(crossings >> 12, nodes), np.int32), (crossings & 4095) * (radius.max() / 4095)
    points, own = image.position(lumen.index[is_medial]), radius[:-1][is_medial].astype(np.float64)
    cost = norm(points[edges[0]] - points[edges[1]]) * (1 / own[edges[0]] + 1 / own[edges[1]] + 2 / neck) / 4
    return Medial(points, own, node[:-1], radius, edges, cost, components(nodes, *edges)[1])


def _summed_to_root(parent: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each node's sum along its path, where a root's own value is 0, and the pointers that jump 1, 2, 4... steps."""
    jumps = [parent]
    while True:
        values = values + values.take(jumps[-1])
        further = jumps[-1].take(jumps[-1])
        if np.array_equal(further, jumps[-1]):
            return values, jumps
        jumps.append(further)


def _covering_tree(medial: Medial, matrix: csr_array, voxel_mm: float) -> np.ndarray:
    """Each node's parent among cheapest paths that cover the lumen; itself for a root and -1 off the paths."""
    points, radius, own = medial.points, medial.radius, np.arange(len(medial.radius))
    order = np.lexsort((-radius, medial.piece))
    roots = order[np.flatnonzero(np.diff(medial.piece[order], prepend=-1))]
    before = dijkstra(matrix, indices=roots, min_only=True, return_predecessors=True)[1]
    before = np.where(before < 0, own, before)
    length = _summed_to_root(before, norm(points - points[before]))[0]
    search, back = KDTree(points, balanced_tree=False, compact_nodes=False), before.tolist()
    parent, anchor, covered = np.full(len(own), -1), np.full(len(own), -1), np.zeros(len(own), bool)
    parent[roots] = anchor[roots] = roots
    nearness = np.where(anchor >= 0, 0, np.inf)
    # Adding the radius puts the middle of a vessel's end before its corners.
    for tip in np.argsort(-(length + 2 * radius), kind="stable").tolist():
        if covered[tip]:
            continue
        path = [tip]
        while anchor[path[-1]] < 0:
            path.append(back[path[-1]])
        # Paths join as soon as they enter the core of an earlier one, and do not run on beside it.
        path[-1] = anchor[path[-1]]
        parent[path[:-1]] = path[1:]
        balls = search.query_ball_point(points[path], COVER * radius[path] + 1.5 * voxel_mm, return_sorted=False)
        near, centre = np.fromiter(chain.from_iterable(balls), np.intp), np.repeat(path, list(map(len, balls)))
        covered[near[medial.piece[near] == medial.piece[tip]]] = True
        apart = norm(points[near] - points[centre])
        core = np.flatnonzero((apart <= 0.7 * radius[centre]) & (apart < nearness[near]))
        core = core[np.argsort(-apart[core], kind="stable")]
        anchor[near[core]], nearness[near[core]] = centre[core], apart[core]
    return parent


def _tree_distance(parent: np.ndarray, points: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    own = np.arange(len(parent))
    parent = np.where(parent < 0, own, parent)
    length, jumps = _summed_to_root(parent, norm(points - points[parent]))
    steps = _summed_to_root(parent, (parent != own).astype(int))[0]
    deep, shallow = np.where(steps[a] >= steps[b], [a, b], [b, a])
    lead = steps[deep] - steps[shallow]
    for power, jump in enumerate(jumps):
        deep = np.where(lead >> power & 1, jump[deep], deep)
    for jump in jumps[::-1]:
        deep, shallow = np.where(jump[deep] != jump[shallow], [jump[deep], jump[shallow]], [deep, shallow])
    return length[a] + length[b] - 2 * length[np.where(deep == shallow, deep, parent[deep])]


def _closures(medial: Medial, matrix: csr_array, parent: np.ndarray, voxel_mm: float) -> list[tuple[int, int]]:
    """Edges that close loops: the cheapest ways between paths that lie side by side, yet far apart along the tree."""
    points, radius = medial.points, medial.radius
    cost, back, source = dijkstra(matrix, indices=np.flatnonzero(parent >= 0), min_only=True, return_predecessors=True)
    ends, total = source[medial.edges], cost[medial.edges].sum(axis=0) + medial.cost
    which = np.flatnonzero((ends[0] != ends[1]) & (parent[ends[0]] != ends[1]) & (parent[ends[1]] != ends[0]))
    a, b = ends[:, which]
    reach = radius[a] + radius[b] + 2 * voxel_mm
    which = which[_tree_distance(parent, points, a, b) > 2 * norm(points[a] - points[b]) + 3 * reach]
    # Where two paths' tips meet, a vessel was cut by the search itself. Those closures come first.
    is_tip = np.bincount(parent[parent >= 0], minlength=len(parent)) == 0
    which = which[np.lexsort((total[which], -is_tip[ends[:, which]].sum(axis=0)))]
    pairs = points[ends[:, which]]  # [2, candidates, 3]
    search, is_free, edges = KDTree(pairs.mean(axis=0)), np.ones(len(which), bool), []
    for i, first in enumerate(which.tolist()):
        if not is_free[i]:
            continue
        edges.append(tuple(medial.edges[:, first].tolist()))
        for node in edges[-1]:
            while back[node] >= 0:
                edges.append((node, node := int(back[node])))
        # Others that join the same two places close the same loop.
        reach = 2 * (radius[ends[:, first]].sum() + 2 * voxel_mm)
        near = np.array(search.query_ball_point(pairs[:, i].mean(axis=0), reach))
        same, crossed = (norm(pairs[:, near] - own[:, None]).max(axis=0) for own in (pairs[:, i], pairs[::-1, i]))
        is_free[near[np.minimum(same, crossed) <= reach]] = False
    return edges


def skeleton_edges(medial: Medial, voxel_mm: float) -> np.ndarray:
    """[edges, 2] pairs of medial nodes."""
    matrix = medial.matrix()
    parent = _covering_tree(medial, matrix, voxel_mm)
    child = np.flatnonzero((parent >= 0) & (parent != np.arange(len(parent))))
    loops = np.array(_closures(medial, matrix, parent, voxel_mm), int).reshape(-1, 2)
    edges = np.sort(np.vstack([np.stack([child, parent[child]], axis=1), loops]), axis=1)
    return np.stack(np.divmod(np.unique(edges[:, 0] * len(parent) + edges[:, 1]), len(parent)), axis=1)
