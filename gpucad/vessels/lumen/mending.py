"""The triangles of a file, made into one closed wall."""

import numpy as np

from gpucad.geometry import norm
from gpucad.graphs import components
from gpucad.io.meshes import Mesh

WELD_BITS = 20
"""Vertices within a millionth of the surface's extent are one. Three such coordinates fit one 64-bit key."""
MIN_VESSEL_FACES = 6
"""A doubled patch that neither fills a hole nor stands on the wall is a vessel if it has the faces for a tube."""
MIN_RECUT_SHARE = 0.02
"""Of the edges, those with four faces: half in a surface of doubled quads, and a few where walls only touch."""


def welded(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and faces, with each place listed once: STL repeats every vertex for each of its triangles."""
    is_used = np.zeros(len(mesh.vertices), bool)
    is_used[mesh.faces] = True
    vertices = mesh.vertices if is_used.all() else np.where(is_used[:, None], mesh.vertices, mesh.vertices[is_used][:1])
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    cells = np.rint((vertices - low) * (2**WELD_BITS / max((high - low).max(), 1e-30))).astype(np.int64)
    keys = cells @ (1 << (WELD_BITS + 1) * np.array([2, 1, 0]))
    _, first, vertex = np.unique(keys, return_index=True, return_inverse=True)
    faces = vertex[mesh.faces]
    return vertices[first], faces[np.all(faces != np.roll(faces, 1, axis=1), axis=1)]


def _edge_keys(faces: np.ndarray) -> np.ndarray:
    """[faces, 3]: a number for the edge from each corner to the next, the same in both directions."""
    following = np.roll(faces, -1, axis=1)
    return np.minimum(faces, following) << 32 | np.maximum(faces, following)


def _uses(edges: np.ndarray, among: np.ndarray) -> np.ndarray:
    """How often each of `edges` is in `among`."""
    ordered = np.sort(among, axis=None)
    return np.searchsorted(ordered, edges, "right") - np.searchsorted(ordered, edges, "left")


def _is_wall(faces: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """Which `faces` belong with `wall`: the patches of them that fill its holes, not those that stand out from it."""
    keys, edge, uses = np.unique(_edge_keys(faces), return_inverse=True, return_counts=True)
    edge = edge.reshape(-1, 3)
    patch = components(len(keys), edge.ravel(), edge[:, [1, 2, 0]].ravel())[1]  # [edges]
    is_corner = np.zeros(max(faces.max(), wall.max(initial=0)) + 1, bool)
    is_corner[faces] = True
    wall_uses = _uses(keys, _edge_keys(wall[is_corner[wall].any(axis=1)]))
    on_wall = (uses % 2 == 1) & (wall_uses > 0)
    votes = np.bincount(patch, on_wall * np.where(wall_uses % 2 == 1, 1, -1))
    patch = patch[edge[:, 0]]  # [faces]
    is_own_vessel = (votes[patch] == 0) & (np.bincount(patch)[patch] >= MIN_VESSEL_FACES)
    return (votes[patch] > 0) | is_own_vessel


def _wall_and_folds(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each triangle, however its corners are ordered: those of the wall, and the rest.

    A pair may be wall that is listed twice, or a fold of no thickness: one that smoothing left, or the caps of two
    pieces that meet. So triangles are taken in rounds: those listed an odd number of times, then twice that, and so on,
    each judged against the wall so far. A whole surface that is doubled then comes out as the single one does.
    """
    ordered = np.sort(faces, axis=1).astype(np.uint64)
    base = np.uint64(faces.max() + 1 | 1)  # Odd, so that a key that wraps round keeps something of every corner.
    keys = (ordered[:, 0] * base + ordered[:, 1]) * base + ordered[:, 2]
    _, first, copies = np.unique(keys, return_index=True, return_counts=True)
    round_of = copies & -copies  # The largest power of two that divides it.
    is_wall = np.zeros(len(faces), bool)
    for number, this in enumerate(np.unique(round_of)):
        rows = first[round_of == this]
        is_wall[rows] = _is_wall(faces[rows], faces[is_wall]) if number else True
    return faces[is_wall], faces[first[~is_wall[first]]]


def _without_recut_quads(faces: np.ndarray) -> np.ndarray:
    """One of each quad that is listed twice: read backwards, it is cut into triangles along its other diagonal."""
    edges = _edge_keys(faces).ravel()
    ordered = np.sort(edges)
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    uses = np.diff(starts, append=len(edges))
    # Such a quad's sides have four faces, and its diagonals two.
    if np.mean(uses == 4) < MIN_RECUT_SHARE or not np.any(uses == 2):
        return faces
    order, opposite = np.argsort(edges), np.roll(faces, 1, axis=1).ravel()
    pairs = starts[uses == 2]
    sides = order[np.stack([pairs, pairs + 1], axis=1)]  # [diagonals, 2]: places in `edges`
    diagonal, across = edges[sides[:, 0]], _edge_keys(opposite[sides])[:, 0]
    twin = np.searchsorted(diagonal, across).clip(max=len(diagonal) - 1)
    listed = sides.min(axis=1)
    is_later = (diagonal[twin] == across) & (across[twin] == diagonal) & (listed > listed[twin])
    return np.delete(faces, sides[is_later].ravel() // 3, axis=0)


def single_sided(faces: np.ndarray) -> np.ndarray:
    """The faces with each piece of wall listed once. A line through a doubled wall cannot tell inside from outside."""
    wall, folds = _wall_and_folds(faces)
    # A line enters and leaves a fold at one point, so a fold with both its sides does no harm.
    return np.vstack([_without_recut_quads(wall), folds, folds[:, ::-1]])


def closed(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, bool, np.ndarray]:
    """Triangle corners, with a fan over each open end; whether the triangles all turn the same way; and each open end's
    middle and radius.
    """
    a, b = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    _, edge, uses = np.unique(_edge_keys(faces).ravel(), return_inverse=True, return_counts=True)
    consistent = not np.any(np.bincount(edge, np.sign(a - b))[uses == 2])
    a, b = a[uses[edge] == 1], b[uses[edge] == 1]
    rim = np.unique(components(len(vertices), a, b)[1][a], return_inverse=True)[1]
    length, halfway = norm(vertices[a] - vertices[b]), (vertices[a] + vertices[b]) / 2

    def round_rim(values: np.ndarray) -> np.ndarray:
        return np.bincount(rim, values * length) / np.bincount(rim, length)

    middles = np.stack([round_rim(column) for column in halfway.T], axis=1)
    fans = np.stack([vertices[b], vertices[a], middles[rim]], axis=1)
    return (
        np.vstack([vertices[faces], fans]),
        consistent,
        np.column_stack([middles, round_rim(norm(halfway - middles[rim]))]),
    )
