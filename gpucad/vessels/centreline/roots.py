"""Where blood enters the tree, and which way each branch runs."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from gpucad.errors import RefusedError
from gpucad.geometry import norm
from gpucad.vessels.centreline.polylines import Lines

MAX_ROOT_MISS_MM = 20.0


def find_roots(
    lines: Lines, width: np.ndarray, is_measured: np.ndarray, domes: np.ndarray, given: Sequence[Sequence[float]]
) -> np.ndarray:
    """Each piece's widest open end, and any other wide one that feeds its junction.

    A given point overrides its piece's.
    """
    piece, free, node = np.repeat(lines.piece, 2), lines.degree.ravel() == 1, lines.nodes.ravel()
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


def towards_root(lines: Lines, width: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Whether each branch runs towards its root, by the least resistance to flow."""
    count, resistance = lines.nodes.max() + 1, lines.length / width**4 + 1e-9
    order = np.argsort(resistance, kind="stable")
    order = order[np.unique(np.sort(lines.nodes[order], axis=1) @ [count, 1], return_index=True)[1]]
    matrix = csr_array((resistance[order], tuple(lines.nodes[order].T.astype(np.int32))), shape=(count, count))
    distance = dijkstra(matrix, directed=False, indices=roots, min_only=True)
    return distance[lines.nodes[:, 0]] > distance[lines.nodes[:, 1]]
