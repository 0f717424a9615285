"""What the custom operations take and give, on either backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of the backend in use: NumPy's or CuPy's."""

# Rows of the statistics tables, as in kernels/statistics.cu. Pieces have the first eight.
COUNT, PEAK, HU, X, Y, XX, XY, YY, Z, XZ, YZ, ZZ = range(12)
LAST_INDEX = 2**31 - 1
MAX_BOX_VOXELS = 2**20
"""The largest box whose sum of 12-bit values fits the integral volume's 32 bits."""


@dataclass(frozen=True)
class Runs:
    """Labelled stretches of voxels along x. Runs make up pieces, each within one slice, and pieces make up objects."""

    start: Array  # int32 [runs], index into the flattened volume
    stop: Array  # int32 [runs], one past the last voxel
    piece: Array  # int32 [runs]
    piece_object: Array  # int32 [pieces]
    objects: int


@dataclass(frozen=True)
class Labels:
    """Runs on the host, each with its object: a label volume without the volume."""

    start: np.ndarray  # [runs], rising
    stop: np.ndarray
    owner: np.ndarray
    objects: int

    @classmethod
    def of(cls, runs: Runs, to_host: Callable[[Array], np.ndarray]) -> Self:
        return cls(to_host(runs.start), to_host(runs.stop), to_host(runs.piece_object.take(runs.piece)), runs.objects)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.owner, self.stop - self.start, self.objects)

    def voxels(self, wanted: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The rising flat index, and the object, of each voxel of the wanted objects."""
        runs = slice(None) if wanted is None else np.flatnonzero(wanted[self.owner])
        start, stop = self.start[runs], self.stop[runs]
        return run_voxels(start, stop), np.repeat(self.owner[runs], stop - start)

    def at(self, index: np.ndarray) -> np.ndarray:
        """The object that holds each voxel, or -1."""
        if not len(self.start):
            return np.full(index.shape, -1)
        run = np.searchsorted(self.start, index.astype(self.start.dtype), "right") - 1
        return np.where((run >= 0) & (index < self.stop[run]), self.owner[run], -1)


@dataclass(frozen=True)
class Statistics:
    """Exact integer sums over the voxels of each piece or object, on the host."""

    table: np.ndarray  # int64 [8 or 12, n]

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, rows: np.ndarray) -> "Statistics":
        return Statistics(self.table[:, rows])

    @property
    def count(self) -> np.ndarray:
        return self.table[COUNT]

    @property
    def mean_hu(self) -> np.ndarray:
        return self.table[HU] / self.count

    @property
    def peak_hu(self) -> np.ndarray:
        return (self.table[PEAK] >> 32) - 32768

    @property
    def peak_index(self) -> np.ndarray:
        """Flat index of the highest voxel; the first in scan order where several tie."""
        return LAST_INDEX - (self.table[PEAK] & 0xFFFFFFFF)

    @property
    def centroid_zyx(self) -> np.ndarray:
        return (self.table[[Z, Y, X]] / self.count).T

    @property
    def covariance_zyx(self) -> np.ndarray:
        mean = self.centroid_zyx
        second = (self.table[[ZZ, YZ, XZ, YZ, YY, XY, XZ, XY, XX]] / self.count).T.reshape(-1, 3, 3)
        return second - mean[:, :, None] * mean[:, None, :]


@dataclass(frozen=True)
class Boxes:
    """Features that are weighted sums of the mean HU in boxes around a voxel."""

    extents: np.ndarray  # int32 [boxes, 3, 2]: offsets from and up to, along z, y and x
    weights: np.ndarray  # float64 [boxes]
    first_box: np.ndarray  # int32 [features + 1]

    @classmethod
    def of(cls, features: list[list[tuple[np.ndarray, float]]]) -> "Boxes":
        """Pack each feature's (extent, weight) pairs, halving any box too large to sum exactly."""
        parts = [[part for box in feature for part in _split(*box)] for feature in features]
        extents, weights = zip(*(box for feature in parts for box in feature), strict=True)
        first_box = np.cumsum([0, *map(len, parts)], dtype=np.int32)
        return cls(np.array(extents, np.int32), np.array(weights, np.float64), first_box)


def _split(extent: np.ndarray, weight: float) -> list[tuple[np.ndarray, float]]:
    sides = extent[:, 1] - extent[:, 0]
    if sides.prod(dtype=np.int64) <= MAX_BOX_VOXELS:
        return [(extent, weight)]
    axis = sides.argmax()
    lower, upper = extent.copy(), extent.copy()
    lower[axis, 1] = upper[axis, 0] = extent[axis, 0] + sides[axis] // 2
    share = sides[axis] // 2 / sides[axis]
    return _split(lower, weight * share) + _split(upper, weight * (1 - share))


def integral_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """A zero plane before each axis, and rows padded to a multiple of 32 bytes."""
    nz, ny, nx = shape
    return nz + 1, ny + 1, (nx + 8) // 8 * 8


def run_voxels(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The flat index of every voxel of the given runs, in order.

    >>> run_voxels(np.array([2, 9]), np.array([5, 11])).tolist()
    [2, 3, 4, 9, 10]
    """
    length = stop - start
    index = np.repeat(stop - np.cumsum(length, dtype=np.intp), length)
    index += np.arange(len(index))
    return index


def ray_directions(rays: int) -> np.ndarray:
    """float32 [rays, 2]: the cosine and sine of evenly spaced angles."""
    angles = np.linspace(0, 2 * np.pi, rays, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
