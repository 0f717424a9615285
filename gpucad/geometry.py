"""Small pure functions on vectors, polylines and grids."""

import math
from functools import lru_cache
from typing import Any

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(norm(vectors), 1e-9)[..., None]


def norm(vectors: np.ndarray) -> np.ndarray:
    """Lengths along the last axis. Several times faster than `np.linalg.norm` on many short vectors."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def with_ones(points: np.ndarray) -> np.ndarray:
    """[n, 4], so that one product applies an affine."""
    return np.concatenate([points, np.ones((len(points), 1))], axis=1)


def arc_lengths(line: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(norm(line[1:] - line[:-1]))])


def interpolate(at: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`np.interp` for each column."""
    out = np.empty((*np.shape(at), rows.shape[1]))
    for i, column in enumerate(rows.T):
        out[..., i] = np.interp(at, knots, column)
    return out


def resample(line: np.ndarray, count: int) -> np.ndarray:
    """`count` points evenly spaced along a polyline.

    >>> resample(np.array([[0.0, 0, 0], [4, 0, 0]]), 3)[:, 0].tolist()
    [0.0, 2.0, 4.0]
    """
    arc = arc_lengths(line)
    return interpolate(np.linspace(0, arc[-1], count), arc, line)


@lru_cache(maxsize=128)
def differences(count: int, *, is_closed: bool = False) -> np.ndarray:
    """The matrix that takes central differences along a line."""
    one = np.eye(count)
    return (
        (np.roll(one, -1, axis=0) - np.roll(one, 1, axis=0)) / 2 if is_closed else np.asarray(np.gradient(one, axis=0))
    )


def sphere_directions(count: int) -> np.ndarray:
    """Unit vectors spread evenly, on a Fibonacci spiral."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], axis=1)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """As NumPy's, which on a few vectors spends most of its time before it starts."""
    return np.asarray(a.take((1, 2, 0), -1) * b.take((2, 0, 1), -1) - a.take((2, 0, 1), -1) * b.take((1, 2, 0), -1))


def across(tangents: np.ndarray) -> np.ndarray:
    """[n, 2, 3]: two unit vectors at right angles to each tangent and to each other."""
    first = unit(_cross(tangents, np.eye(3)[np.abs(tangents).argmin(axis=-1)]))
    return np.stack([first, _cross(tangents, first)], axis=-2)


def centroid(outline: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Of the area within [..., rays, 2] points, which lie at `radii` along evenly spaced rays before any stretching."""
    weight = radii**2 / np.sum(radii**2, axis=-1, keepdims=True).clip(1e-9)
    return np.asarray(2 / 3 * np.einsum("...r,...rk->...k", weight, outline))


def block_factors(spacing_mm: np.ndarray, shape: tuple[int, ...], cell_mm: float) -> list[int]:
    """How many voxels along each axis make up a cell of about that size."""
    return [min(max(round(cell_mm / step), 1), side) for step, side in zip(spacing_mm.tolist(), shape, strict=True)]


def trilinear(volume: np.ndarray, places: Any) -> np.ndarray:
    """float32 values at `places`, three arrays of z, y and x indices. The outermost voxels repeat outwards."""
    parts, index = [], np.int32(0)
    for place, size in zip(places, volume.shape, strict=True):
        part = np.minimum(np.maximum(place, np.float32(0), dtype=np.float32), np.float32(size - 1))
        cell = np.minimum(np.floor(part), np.float32(size - 2))
        part -= cell
        parts.append(part)
        index = index * np.int32(size) + cell.astype(np.int32)
    flat, row, wide = volume.ravel(), volume.shape[2], np.asarray(index, np.intp)

    def mix(a: np.ndarray, b: np.ndarray, part: np.ndarray) -> np.ndarray:
        b -= a
        b *= part
        b += a
        return b

    def along_x(offset: int) -> np.ndarray:
        return mix(
            flat[offset:].take(wide).astype(np.float32), flat[offset + 1 :].take(wide).astype(np.float32), parts[2]
        )

    near, far = (mix(along_x(z), along_x(z + row), parts[1]) for z in (0, volume[0].size))
    return mix(near, far, parts[0])


def spans(total: int, step: int) -> list[slice]:
    """Cut `range(total)` into slices of at most `step`."""
    step = max(step, 1)
    return [slice(low, min(low + step, total)) for low in range(0, total, step)]


def percentiles(values: np.ndarray, *percents: float) -> list[float]:
    """As NumPy's, which on a few thousand values spends most of its time before it starts.

    >>> percentiles(np.array([4, 1, 2, 9]), 50, 100)
    [3.0, 9.0]
    """
    ordered, places = np.sort(values), [(len(values) - 1) * percent / 100 for percent in percents]
    between = [(float(ordered[math.floor(place)]), float(ordered[math.ceil(place)]), place % 1) for place in places]
    return [below + (above - below) * share for below, above, share in between]


def quantile(values: np.ndarray, counted: np.ndarray, share: float) -> np.ndarray:
    """Along the last axis, among the `counted` values. It is NaN where there are none.

    >>> quantile(np.array([[4.0, 1, 2, 9]]), np.array([[True, True, True, False]]), 0.5).tolist()
    [2.0]
    """
    ordered, last = (
        np.sort(np.where(counted, values, np.nan), axis=-1),
        (counted.sum(axis=-1, keepdims=True) - 1).clip(0),
    )
    below, above = (np.take_along_axis(ordered, way(share * last).astype(int), -1) for way in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (share * last % 1))[..., 0]


def median(values: np.ndarray) -> float:
    return percentiles(values, 50)[0]
