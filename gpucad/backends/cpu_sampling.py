"""NumPy twins of kernels/sample.cu and kernels/sections.cu."""

from typing import Any

import numpy as np

from gpucad.backends.tables import Lattice, ray_directions
from gpucad.backends.threads import thread_map
from gpucad.geometry import spans, trilinear

WINDOW_STEPS = 8
CHUNK_RAYS = 1 << 15
FEW_SAMPLES, MAX_STEPS = 3000, 8
"""Fewer cost less than the calls that take them, so the last rays go several steps at once."""
F = np.float32


def sample(lattice: Lattice, anchors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """[..., n]: the voxel nearest to each of [..., 3] anchors plus each of [n, 3] or [..., n, 3] offsets.

    Halves round to even, and the outermost voxels repeat outwards.
    """
    volume, to_index, first = lattice
    flat: Any = 0
    for row, low, size in zip(to_index, first, volume.shape, strict=True):
        place = (anchors @ row[:3] + row[3])[..., None] + offsets @ row[:3]
        np.rint(place, out=place)
        flat = flat * size + place.clip(low, low + size - 1, out=place).astype(np.int32)
    return volume.take(flat - (first[0] * volume.shape[1] + first[1]) * volume.shape[2] - first[2])


def regress(
    lattice: Lattice, anchors: np.ndarray, offsets: np.ndarray, table: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """[points, tries, 4]: for [points, tries, 3] anchors, each point's own linear map of what it samples.

    Each value stands for its row of the [values, channels] table, which must have one, counting negative values from
    its end. `weights` are [points, offsets * channels, 4]. A GPU adds in another order.
    """
    return table.take(sample(lattice, anchors, offsets), axis=0).reshape(*anchors.shape[:2], -1) @ weights


def _radii(volume: np.ndarray, rays: np.ndarray, at_centre: np.ndarray) -> np.ndarray:
    """Rows of `rays` are origin, direction, level, step, fine and limit."""
    level, step, fine, limit = rays[6:10]
    inside, under, outside = np.maximum(at_centre, level), np.zeros_like(level), np.zeros_like(level)
    active, state, before, k = np.arange(len(level)), rays, inside.copy(), F(1)
    while len(active):
        steps = min(max(FEW_SAMPLES // len(active), 1), MAX_STEPS)
        reach = (k + np.arange(steps, dtype=F))[:, None] * state[7]  # [steps, rays]
        value = trilinear(volume, state[:3, None] + reach * state[3:6, None])
        crossed = value < state[6]
        is_going = ~crossed & (reach < state[9])
        for later in range(1, steps):
            crossed[later] &= is_going[later - 1]
            is_going[later] &= is_going[later - 1]
        done = np.flatnonzero(crossed)
        which = active.take(done, mode="wrap")
        inside[which] = np.append(before, value[:-1]).take(done)
        under[which], outside[which] = value.take(done), reach.take(done)
        going, before, k = np.flatnonzero(is_going[-1]), value[-1], k + F(steps)
        if len(going) < len(active):
            active, state, before = active.take(going), state.take(going, axis=1), before.take(going)
    gap = step.copy()
    while len(active := np.flatnonzero((gap > fine) & (outside > 0))):
        gap[active] *= F(0.5)
        state, reach = rays[:7].take(active, axis=1), outside.take(active) - gap.take(active)
        middle = trilinear(volume, state[:3] + reach * state[3:6])
        crossed = middle < state[6]
        outside[active[crossed]], under[active[crossed]], inside[active[~crossed]] = (
            reach[crossed],
            middle[crossed],
            middle[~crossed],
        )
    share = (level - under) / np.where(outside > 0, inside - under, F(1))
    return np.where(outside > 0, np.minimum(outside - gap * share, limit), limit)


def _sample(volume: np.ndarray, planes: np.ndarray, rays: int, out: np.ndarray) -> None:
    cos, sin = ray_directions(rays).T
    state = np.repeat(np.delete(planes, np.s_[6:9], axis=1).T, rays, axis=1)
    state[3:6] = (cos * planes[:, 3:6].T[..., None] + sin * planes[:, 6:9].T[..., None]).reshape(3, -1)
    origin, steps, window = state[:3], state[3:6], state[10]
    radius = _radii(volume, state[:10], np.repeat(trilinear(volume, planes[:, :3].T), rays))
    out[0] = radius.reshape(-1, rays)
    if not window.any():
        return
    start = np.maximum(radius - window, F(0))
    gap = (radius + window - start) / F(WINDOW_STEPS)
    inner = outer = trilinear(volume, origin + start * steps)
    flux, slope, a = np.zeros_like(gap), np.zeros_like(gap), start
    for k in np.arange(1, WINDOW_STEPS + 1, dtype=F):
        b = start + k * gap
        value = trilinear(volume, origin + b * steps)
        flux += outer * (a + a + b) + value * (a + b + b)
        np.maximum(slope, outer - value, out=slope)
        outer, a = value, b
    found = flux * (gap / F(6)), inner, outer, slope / np.maximum(gap, F(1e-30))
    out[1:] = np.where(window > 0, found, F(0)).reshape(4, -1, rays)


def sample_sections(volume: np.ndarray, planes: np.ndarray, rays: int) -> np.ndarray:
    """Cast `rays` rays in each of [n, 14] float32 planes.

    A plane is its centre, two axes in index units a mm, a level, and in mm a step, a fine step, a limit and a window.
    Gives [5, n, rays]: the radius where each ray first falls under the level, or the limit; then, over `window` mm
    either side of that, the integral of value x radius, the first and last values, and the steepest fall a mm.
    """
    out, volume = np.zeros((5, len(planes), rays), F), np.ascontiguousarray(volume)
    thread_map(lambda span: _sample(volume, planes[span], rays, out[:, span]), spans(len(planes), CHUNK_RAYS // rays))
    return out
