"""Small pure functions on vectors, polylines and grids."""

from typing import Any

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(norm(vectors), 1e-9)[..., None]


def norm(vectors: np.ndarray) -> np.ndarray:
    """Lengths along the last axis. Several times faster than `np.linalg.norm` on many short vectors."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def arc_lengths(line: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(norm(line[1:] - line[:-1]))])


def interpolate(at: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`np.interp` for each column."""
    return np.stack([np.interp(at, knots, column) for column in rows.T], axis=-1)


def resample(line: np.ndarray, count: int) -> np.ndarray:
    """`count` points evenly spaced along a polyline.

    >>> resample(np.array([[0.0, 0, 0], [4, 0, 0]]), 3)[:, 0].tolist()
    [0.0, 2.0, 4.0]
    """
    arc = arc_lengths(line)
    return interpolate(np.linspace(0, arc[-1], count), arc, line)


def sphere_directions(count: int) -> np.ndarray:
    """Unit vectors spread evenly, on a Fibonacci spiral."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], axis=1)


def across(tangents: np.ndarray) -> np.ndarray:
    """[n, 2, 3]: two unit vectors at right angles to each tangent and to each other."""
    first = unit(np.cross(tangents, np.eye(3)[np.abs(tangents).argmin(axis=-1)]))
    return np.stack([first, np.cross(tangents, first)], axis=-2)


def block_factors(spacing_mm: np.ndarray, shape: tuple[int, ...], cell_mm: float) -> list[int]:
    """How many voxels along each axis make up a cell of about that size."""
    return np.rint(cell_mm / spacing_mm).clip(1, shape).astype(int).tolist()


def block_means(volume: Any, factors: list[int], xp: Any = np) -> Any:
    """int16 means over whole blocks, rounded down. Adding strided views is far faster than `reshape().sum()`."""
    total = volume
    for axis, factor in enumerate(factors):
        if factor > 1:
            end = total.shape[axis] // factor * factor
            parts = [total[(slice(None),) * axis + (slice(k, end, factor),)] for k in range(factor)]
            total = xp.add(parts[0], parts[1], dtype=np.int32)
            for part in parts[2:]:
                total += part
    return (total // int(np.prod(factors))).astype(np.int16)


def follow(pointer: np.ndarray) -> np.ndarray:
    """Where each chain of pointers ends, at an entry that points to itself.

    >>> follow(np.array([0, 0, 1, 3])).tolist()
    [0, 0, 0, 3]
    """
    while not np.array_equal(jumped := pointer.take(pointer), pointer):
        pointer = jumped
    return pointer
