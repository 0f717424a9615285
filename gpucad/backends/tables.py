"""What the custom operations take and give, on either backend."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from gpucad.backends.base import Backend

Array: TypeAlias = Any
"""An array of the backend in use: NumPy's or CuPy's."""

# Rows of the statistics tables, as in kernels/statistics.cu. Pieces have the first eight.
COUNT, PEAK, HU, X, Y, XX, XY, YY, Z, XZ, YZ, ZZ = range(12)
LAST_INDEX = 2**31 - 1
FORWARD = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
"""Thirteen of the 26 neighbours. Row `k + 13` of a table of neighbours is the opposite of row `k`."""
AXES = (8, 2, 0)
"""The rows of FORWARD that step along z, y and x."""
FACES = [*AXES, *(row + 13 for row in AXES)]
IN_SLICE = slice(4)
"""The rows of FORWARD that stay within a slice."""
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
    """Runs, each with its object: a label volume without the volume. Its arrays are `backend`'s."""

    start: Array  # [runs], rising
    stop: Array
    owner: Array
    objects: int
    backend: "Backend"

    @classmethod
    def of(cls, runs: Runs, backend: "Backend") -> Self:
        return cls(runs.start, runs.stop, runs.piece_object.take(runs.piece), runs.objects, backend)

    def moved(self, backend: "Backend") -> Self:
        start, stop, owner = map(backend.upload, (self.start, self.stop, self.owner))
        return replace(self, start=start, stop=stop, owner=owner, backend=backend)

    @cached_property
    def sizes(self) -> Array:
        return self.backend.totals(self.owner, self.stop - self.start, self.objects)

    def voxels(self, wanted: Array | None = None) -> tuple[Array, Array]:
        """The rising flat index, and the object, of each voxel of the wanted objects."""
        xp, length = self.backend.xp, self.stop - self.start
        if wanted is not None:
            length *= wanted.take(self.owner)
        # A voxel's index is its place in the list, plus what its run's stop is past the voxels listed up to there.
        shift, owner = xp.stack([self.stop - length.cumsum(dtype=np.int32), self.owner]).repeat(length, axis=1)
        return xp.arange(len(shift)) + shift, owner

    def at(self, index: Array) -> Array:
        """The object that holds each voxel, or -1."""
        xp = self.backend.xp
        if not len(self.start):
            return xp.full(index.shape, -1)
        run = xp.searchsorted(self.start, index.astype(self.start.dtype), "right") - 1
        return xp.where((run >= 0) & (index < self.stop.take(run)), self.owner.take(run), -1)


@dataclass(frozen=True)
class Statistics:
    """Exact integer sums over the voxels of each piece or object."""

    table: Array  # int64 [8 or 12, n]

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def count(self) -> Array:
        return self.table[COUNT]

    @property
    def mean_hu(self) -> Array:
        return self.table[HU] / self.count

    @property
    def peak_hu(self) -> Array:
        return (self.table[PEAK] >> 32) - 32768

    @property
    def peak_index(self) -> Array:
        """Flat index of the highest voxel; the first in scan order where several tie."""
        return LAST_INDEX - (self.table[PEAK] & 0xFFFFFFFF)


class Lattice(NamedTuple):
    """A volume to sample. Its arrays are contiguous."""

    volume: Array  # int16 [z, y, x]
    to_index: Array  # float64 [3, 4]: the affine from positions to indices
    first: tuple[int, ...]
    """The indices of its first voxel."""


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
