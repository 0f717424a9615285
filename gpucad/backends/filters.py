"""Dense filters with small whole-number windows, written once on `xp`.

Adding shifted views is many times faster on a CPU than `ndimage` is (`gpucad bench --peers` times both).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpucad.backends.base import Backend
from gpucad.backends.tables import Array


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (slice(None),) * axis + (part,)


def _wide_sum(xp: Any, first: Array, *others: Array) -> Array:
    total = first.astype(np.int32)
    for other in others:
        total += other
    return total


def _mean(xp: Any, count: int, *parts: Array) -> Array:
    return (_wide_sum(xp, *parts) // count).astype(np.int16)


def block_means(volume: Array, factors: list[int], backend: Backend) -> Array:
    """int16 means over whole blocks, rounded down. What is left over at the end of an axis is dropped."""
    for axis, factor in enumerate(factors):
        end = volume.shape[axis] // factor * factor
        if axis == len(factors) - 1 or factor > 1:
            parts = [volume[_along(axis, slice(k, end, factor))] for k in range(factor)]
            step = (_mean, math.prod(factors)) if axis == len(factors) - 1 else (_wide_sum,)
            volume = backend.elementwise(*step, *parts)
    return volume


def add(xp: Any, first: Array, second: Array, *others: Array) -> Array:
    """For `slide`. On a mask, the sum says whether any is set."""
    total = first + second
    for other in others:
        total += other
    return total


def slide(volume: Array, reach: tuple[int, ...], fold: Callable[..., Array], backend: Backend) -> Array:
    """Fold each voxel's window within its slice, `reach` pixels each way along y and x. Edges repeat outwards."""
    xp = backend.xp
    for axis, pixels in zip((1, 2), reach, strict=True):
        size, first, last = volume.shape[axis], volume[_along(axis, slice(1))], volume[_along(axis, slice(-1, None))]
        framed = xp.concatenate([*[first] * pixels, volume, *[last] * pixels], axis=axis)
        volume = backend.elementwise(fold, *(framed[_along(axis, slice(k, k + size))] for k in range(2 * pixels + 1)))
    return volume


def _is_between(xp: Any, mask: Array, so_far: Array, in_all: Array) -> Array:
    return mask | ((so_far > 0) & (so_far < in_all))


def enclosed(mask: Array, axis: int, backend: Backend) -> Array:
    """The mask, and all that lies between its first and last cell along an axis."""
    so_far = mask.cumsum(axis, dtype=np.int32)
    return backend.elementwise(_is_between, mask, so_far, so_far[_along(axis, slice(-1, None))])
