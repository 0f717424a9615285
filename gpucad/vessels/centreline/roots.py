"""Where blood enters the tree, and which way each branch runs."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from gpucad.errors import RefusedError
from gpucad.geometry import norm, unit
from gpucad.graphs import components
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.centreline.tips import EndKind, Ends

MAX_ROOT_MISS_MM = 20.0
END_WIDTHS = 10
"""An end's size is the vessel's over this many widths, so that a taper says which end is the inlet."""
TRUNK_WIDTHS = 3
"""A blind branch that is shorter may be an aneurysm, however wide."""
TRUST = {EndKind.cut: 1.0, EndKind.open: 1.0, EndKind.flat: 0.98, EndKind.fading: 0.88, EndKind.dome: 0.95}
STAND_IN = 0.65
"""The trust in a junction, for a trunk that frays and so has no clean end."""
BOTTLENECK = 0.7
"""An end is not fed from a root if every way between them has a branch less than this share as wide as the end."""
MIN_INLET, MIN_TRUNK = 0.4, 0.55
"""Against a piece's main inlet: the narrowest other one, and the least trunk that it feeds."""
MAX_TRIED = 50
PARENT_WIDER = 1.15
CONFLUENCE = 1.05
"""A trunk that is this much wider than an inlet is fed by the other ends that join it there too."""


def _sizes(lines: Lines, width: np.ndarray) -> np.ndarray:
    """[branches, 2]: the width towards each end."""
    near_end = lines.from_ends < np.minimum(END_WIDTHS * width, 0.5 * lines.length)[lines.branch, None] + 1e-6
    radius = np.stack(
        [np.bincount(lines.branch, lines.radius * near) / np.bincount(lines.branch, near) for near in near_end.T],
        axis=1,
    )
    return np.asarray(width[:, None] * radius / radius.mean(axis=1, keepdims=True))


def _merits(lines: Lines, width: np.ndarray, is_measured: np.ndarray, ends: Ends) -> np.ndarray:
    """[branches, 2]: each end's size, less what speaks against its being an inlet."""
    trust = np.array([TRUST.get(kind, 0) for kind in EndKind])[ends.kind[lines.nodes]]
    shortness = (lines.length / (TRUNK_WIDTHS * width)).clip(0.3, 1)[:, None]
    is_blind = ends.kind[lines.nodes] >= EndKind.fading
    # Of a trunk's two junctions, the one that feeds the least is nearer to where the trunk began.
    flow = np.repeat(width**3, 2).reshape(-1, 2)
    fed = (np.bincount(lines.nodes.ravel(), (flow * is_measured[:, None]).ravel())[lines.nodes] / flow - 1).clip(0)
    stand_in = STAND_IN * is_measured[:, None] / (1 + 3 * fed) + 1e-3
    as_free_end = trust * shortness ** np.where(is_blind, 1, 0.2)
    return np.asarray(_sizes(lines, width) * np.where(lines.degree == 1, as_free_end, stand_in))


def _unfed(lines: Lines, width: np.ndarray, end: int, roots: np.ndarray, least_trunk: float) -> bool:
    """Whether a free end feeds a wide trunk that no root reaches without a bottleneck."""
    region = components(lines.nodes.max() + 1, *lines.nodes[width >= BOTTLENECK * width[end // 2]].T)[1]
    own = region[lines.nodes.ravel()[end]]
    branches = np.all(region[lines.nodes] == own, axis=1)
    # Two outlets of a narrowed parent meet in a V. An inlet is the wider of a pair, or runs on into the other.
    junction = lines.nodes.ravel()[end ^ 1]
    beside = np.flatnonzero(np.any(lines.nodes == junction, axis=1) & (np.arange(len(width)) != end // 2))
    pair = np.array([end // 2, beside[width[beside].argmax()]])
    ways = unit(lines.points[lines.ends[pair].sum(axis=1) // 2] - lines.points[lines.ends.ravel()[end ^ 1]])
    if ways[0] @ ways[1] > 0 and width[pair[0]] < PARENT_WIDER * width[pair[1]]:
        return False
    return bool(width[branches].max() >= least_trunk and own not in region[roots])


def _inlets(lines: Lines, width: np.ndarray, merit: np.ndarray, ends: Ends) -> np.ndarray:
    """Nodes: each piece's best end, the ends that it cannot feed, and the ends that join any of these."""
    node, other, merit = lines.nodes.ravel(), lines.nodes[:, ::-1].ravel(), merit.ravel()
    piece, own, is_free = np.repeat(lines.piece, 2), np.repeat(width, 2), lines.degree.ravel() == 1
    order = np.argsort(-merit, kind="stable")
    best, widest = np.zeros(piece.max() + 1), np.zeros(node.max() + 1)
    np.maximum.at(best, piece, merit)
    np.maximum.at(widest, node, own)
    is_root, feeds = np.zeros(len(node), bool), own == widest[other]
    is_root[order[np.unique(piece[order], return_index=True)[1]]] = True
    may_be = is_free & (lines.degree[:, ::-1].ravel() > 2) & (merit >= MIN_INLET * best[piece])
    joins_trunk = ends.goes_on[node] & (widest[other] < own / BOTTLENECK)
    for end in order[(may_be & ~is_root & (feeds | joins_trunk))[order]][:MAX_TRIED]:
        is_root[end] = _unfed(lines, width, end, node[is_root], MIN_TRUNK * best[piece[end]])
    joins = other[is_root & is_free & (widest[other] > CONFLUENCE * own)]
    is_root |= may_be & np.isin(other, joins) & ~feeds & (ends.kind[node] < EndKind.fading)
    return np.unique(node[is_root])


def _asked_for(lines: Lines, point: Sequence[float]) -> int:
    """The free end, or else the nearer end, of the branch at a point."""
    apart = norm(lines.points - np.array(point))
    if apart.min() > MAX_ROOT_MISS_MM:
        raise RefusedError(
            f"the root {tuple(point)} lies {apart.min():.0f} mm from any vessel. Give a point in one, in "
            "LPS millimetres."
        )
    branch = lines.branch[apart.argmin()]
    return int(lines.nodes[branch, np.lexsort((lines.from_ends[apart.argmin()], lines.degree[branch] > 1))[0]])


def find_roots(
    lines: Lines, width: np.ndarray, is_measured: np.ndarray, ends: Ends, given: Sequence[Sequence[float]]
) -> np.ndarray:
    """The nodes that are inlets. Points that are given replace those of their own pieces."""
    found = _inlets(lines, width, _merits(lines, width, is_measured, ends), ends)
    asked, piece = np.array([_asked_for(lines, point) for point in given], int), np.zeros(lines.nodes.max() + 1, int)
    piece[lines.nodes] = lines.piece[:, None]
    return np.union1d(found[~np.isin(piece[found], piece[asked])], asked)


def towards_root(lines: Lines, width: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Whether each branch runs towards its root, by the least resistance to flow."""
    count, resistance = lines.nodes.max() + 1, lines.length / width**4 + 1e-9
    order = np.argsort(resistance, kind="stable")
    order = order[np.unique(np.sort(lines.nodes[order], axis=1) @ [count, 1], return_index=True)[1]]
    matrix = csr_array((resistance[order], tuple(lines.nodes[order].T.astype(np.int32))), shape=(count, count))
    distance = dijkstra(matrix, directed=False, indices=roots, min_only=True)
    return distance[lines.nodes[:, 0]] > distance[lines.nodes[:, 1]]
