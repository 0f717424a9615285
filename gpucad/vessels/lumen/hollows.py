"""Cups of lumen. Blood that turns slowly in the middle of a sac is dark in a flow angiogram, and leaves only a shell.

Vessels can surround a point too, but only as far as their thickness allows. Seen from its middle, a ring of tube of
radius r round a hole of radius a covers the share r / (a + r) of all directions. A cup covers far more.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from gpucad.geometry import spans, sphere_directions
from gpucad.vessels.lumen.sparse import Voxels, distinct, gaps

MIN_SPAN_MM, MAX_SPAN_MM = 1.2, 20.0
CELL = 2
"""Middles are looked for on every second line of voxels."""
FEW_WAYS, WAYS, STEPS = sphere_directions(16), sphere_directions(96), 36
WALL_SPANS, LOOK_SPANS = 0.9, 1.8
"""In spans of the hollow: how soon a ray must meet its wall, and how far it is followed through that."""
MIN_COVER, MIN_EXCESS = 0.55, 0.22
"""The share of directions that a cup covers, and by how much that is more than a ring as thick would."""
COVER_A_MM = 0.03
"""More for each millimetre of a cup's radius past two, since a tangle of vessels can surround a wide space."""
AT_ONCE = 2000


class Cup(NamedTuple):
    cover: float
    middle: np.ndarray
    radius_mm: float
    wall: np.ndarray
    """Places within its wall. Both these and the middle are indices."""


def _middles(lumen: Voxels, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cells halfway between walls along at least two axes, and the span between the walls in millimetres."""
    cells, keys, lengths = np.unravel_index(lumen.index, lumen.shape), [], []
    is_off = [place % CELL != 0 for place in cells]
    for axis, side in enumerate(lumen.shape):
        stride, on = int(np.prod(lumen.shape[axis + 1 :])), np.flatnonzero(~(is_off[axis - 1] | is_off[axis - 2]))
        # Numbered so that this axis runs fastest.
        start, stop, is_inner = gaps(
            np.sort((lumen.index[on] - cells[axis][on] * stride) * side + cells[axis][on]), side
        )
        span = (stop - start) * spacing_mm[axis]
        kept = is_inner & (span >= MIN_SPAN_MM) & (span <= MAX_SPAN_MM)
        line, place = np.divmod((start + stop)[kept] // 2, side)
        keys.append(line + place // CELL * CELL * stride)
        lengths.append(span[kept])
    index, cell, axes = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    span = np.bincount(cell, np.concatenate(lengths), len(index)) / axes
    return np.stack(np.unravel_index(index[axes > 1], lumen.shape), axis=1), span[axes > 1]


def _seen(is_lumen: np.ndarray, cells: np.ndarray, steps: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """[cells, ways, distances]: the lumen along rays, whose `steps` are indices a millimetre."""
    index = np.zeros((len(cells), len(steps), distances.shape[1]), np.int32)
    for axis, side in enumerate(is_lumen.shape):
        place = (cells[:, axis, None, None] + 0.5).astype("f4") + steps[:, axis, None].astype("f4") * distances[:, None]
        index = index * np.int32(side) + place.clip(0, side - 1).astype(np.int32)
    return np.asarray(is_lumen.ravel().take(index))


def _inside(corners: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The flat indices within the convex hull of some places."""
    low, high = np.ceil(corners.min(axis=0)).clip(0), np.minimum(corners.max(axis=0) + 1, shape)
    cells = np.indices((high - low).astype(int).clip(0)).reshape(3, -1).T + low.astype(int)
    faces = ConvexHull(corners, qhull_options="QJ").equations
    for some in np.array_split(faces, 8):  # Each part leaves fewer cells for the next.
        cells = cells[np.all(some[:, :3] @ cells.T <= -some[:, 3:], axis=0)]
    return np.asarray(np.ravel_multi_index(tuple(cells.T), shape))


def _cups(is_lumen: np.ndarray, cells: np.ndarray, span_mm: np.ndarray, spacing_mm: np.ndarray) -> Iterator[Cup]:
    to_wall = (span_mm[:, None] * np.linspace(0.2, WALL_SPANS, STEPS // 3)).astype("f4")
    roughly = _seen(is_lumen, cells, FEW_WAYS / spacing_mm, to_wall).any(axis=2).mean(axis=1)
    kept = (roughly >= MIN_COVER - 1 / len(FEW_WAYS)) & ~is_lumen[tuple(cells.T)]
    cells, step_mm = cells[kept], span_mm[kept] * LOOK_SPANS / STEPS

    seen = _seen(is_lumen, cells, WAYS / spacing_mm, (step_mm[:, None] * np.arange(0.5, STEPS)).astype("f4"))
    first = np.where(seen.any(axis=2), seen.argmax(axis=2), STEPS)  # [cells, ways]
    is_past = ~seen & (np.arange(STEPS) > first[..., None])
    thickness = np.where(is_past.any(axis=2), is_past.argmax(axis=2), STEPS) - first
    is_wall = first < STEPS * WALL_SPANS / LOOK_SPANS
    walls, own = is_wall.sum(axis=1), np.arange(len(cells))
    hole = np.sort(first, axis=1)[own, walls // 4]
    tube = np.sort(np.where(is_wall, thickness, STEPS), axis=1)[own, 3 * walls // 4] / 2
    cover = walls / len(WAYS)
    least = MIN_COVER + COVER_A_MM * (hole * step_mm - 2).clip(0)
    for i in np.flatnonzero((cover >= least) & (cover - tube / (hole + tube) >= MIN_EXCESS)):
        into_wall_mm = (first[i] + np.minimum(thickness[i], tube[i]) / 2) * step_mm[i]
        wall = cells[i] + (into_wall_mm[:, None] * WAYS / spacing_mm)[is_wall[i]]
        yield Cup(cover[i], cells[i], hole[i] * step_mm[i], wall)


def hollows(lumen: Voxels, spacing_mm: np.ndarray) -> np.ndarray:
    """The flat indices of background that is held in a cup of lumen."""
    cells, span_mm = _middles(lumen, spacing_mm)
    is_lumen = np.zeros(lumen.shape, bool)
    is_lumen.ravel()[lumen.index] = True
    cups = [
        cup for part in spans(len(cells), AT_ONCE) for cup in _cups(is_lumen, cells[part], span_mm[part], spacing_mm)
    ]
    cups.sort(key=lambda cup: -cup.cover)
    middles, found = (
        np.array([cup.middle for cup in cups]) * spacing_mm if cups else np.zeros((0, 3)),
        [np.zeros(0, int)],
    )
    search, is_done = KDTree(middles), np.zeros(len(cups), bool)
    for i, cup in enumerate(cups):
        if not is_done[i]:
            found.append(_inside(cup.wall, lumen.shape))
            is_done[search.query_ball_point(middles[i], cup.radius_mm)] = True
    index = distinct(np.concatenate(found))
    return index[~is_lumen.ravel().take(index)]
