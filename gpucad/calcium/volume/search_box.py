"""The part of the slabs that is searched for calcium, with its smoothed copy and its noise."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.filters import add, slide
from gpucad.backends.tables import Array, Lattice
from gpucad.calcium.volume.slabs import Slabs
from gpucad.geometry import median
from gpucad.scan import SD_PER_MAD, index_range, regrid

SMOOTHING_REACH_MM = 0.75
"""Half of the smoothing window: enough to average out a grain of noise, and too little to lose a small lesion."""
MAX_SMOOTHED_HU = 3071
"""The top of a 12-bit CT. Ten such values still sum within int16."""
USUAL_BLOOD_HU, SOFT_WITHIN_HU, MIN_SOFT_SAMPLES = 40, 160, 20
"""Noise is measured in tissue this near to blood, which leaves out lung and calcium, if there is that much of it."""
WIDE_MM = 1.3 * np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
"""The mean of the smoothed image at these offsets is so smooth that every kernel gives nearly the same."""
ORIGIN = np.zeros((1, 3))
UNCHANGED = np.eye(3, 4)
ONE_VOXEL = (1, 1, 1)


@dataclass(frozen=True)
class Noise:
    blood_hu: float
    sd: float
    smoothed_sd: float
    wide_sd: float


@dataclass(frozen=True)
class Cells:
    """Another grid over the box, in whole voxels: the box starts at its voxel `first`, and a cell holds `size`."""

    first: tuple[int, ...]
    size: tuple[int, ...]
    shape: tuple[int, ...]


def _cell(xp: Any, index: Array, ny: int, nx: int, *grid: int) -> Array:
    (z0, y0, x0), (dz, dy, dx), (_, rows, columns) = grid[:3], grid[3:6], grid[6:]
    row = index // nx
    z = row // ny
    return ((z + z0) // dz * rows + (row - z * ny + y0) // dy) * columns + (index - row * nx + x0) // dx


def _flat(xp: Any, z: Array, y: Array, x: Array, z0: int, y0: int, x0: int, nz: int, ny: int, nx: int) -> Array:
    z, y, x = (
        xp.minimum(xp.maximum(xp.rint(v) - v0, 0), n - 1) for v, v0, n in ((z, z0, nz), (y, y0, ny), (x, x0, nx))
    )
    return ((z * ny + y) * nx + x).astype(np.int64)


def _zyx(xp: Any, index: Array, z0: int, y0: int, x0: int, ny: int, nx: int, z: Array, y: Array, x: Array) -> None:
    z[...], y[...], x[...] = index // nx // ny + z0, index // nx % ny + y0, index % nx + x0


class SearchBox:
    """A box of the slabs, on the backend. Flat indices are the box's own unless a name says otherwise."""

    def __init__(self, slabs: Slabs, box_mm: np.ndarray, backend: Backend) -> None:
        least, greatest = index_range(slabs.to_index, box_mm).tolist()
        self.low = tuple(min(max(math.floor(i), 0), n - 1) for i, n in zip(least, slabs.hu.shape, strict=True))
        high = (max(math.ceil(i), low) + 1 for i, low in zip(greatest, self.low, strict=True))
        self.slabs, self.backend = slabs, backend
        self.hu = backend.xp.ascontiguousarray(slabs.hu[tuple(map(slice, self.low, high))])
        self.shape: tuple[int, ...] = self.hu.shape
        self._to_index = backend.upload(slabs.to_index[:3])
        self.reach = self.voxels_in(SMOOTHING_REACH_MM)[1:]
        self.smooth = self._smoothed()

    def voxels_in(self, length_mm: float) -> tuple[int, ...]:
        """Along each axis, and at least one."""
        return tuple(max(round(length_mm / step), 1) for step in self.slabs.spacing_mm.tolist())

    def _smoothed(self) -> Array:
        xp, window = self.backend.xp, math.prod(2 * pixels + 1 for pixels in self.reach)
        top, out = (np.int16 if window <= 10 else np.int32)(MAX_SMOOTHED_HU), xp.empty(self.shape, np.int16)

        def smooth(chunk: slice) -> None:
            sums = slide(xp.minimum(self.hu[chunk], top), self.reach, add, self.backend)
            xp.floor_divide(sums, window, out=out[chunk])

        self.backend.map(smooth, self.backend.chunks(len(out), top.nbytes * out.size // len(out)))
        return out

    def cells(self, index: Array, grid: Cells) -> Array:
        """The flat index, in another grid, of the cell that holds each voxel."""
        return self.backend.elementwise(_cell, index, *self.shape[1:], *grid.first, *grid.size, *grid.shape)

    def in_slabs(self, index: Array) -> Array:
        """The slabs' flat index of the same voxels."""
        return self.cells(index, Cells(self.low, ONE_VOXEL, self.slabs.hu.shape))

    @cached_property
    def to_mm(self) -> Array:
        """The box's own 4 x 4 affine."""
        return self.backend.upload(regrid(self.slabs.affine, self.low))

    def zyx(self, index: Array) -> Array:
        """float64 [n, 3]: the slabs' indices of the same voxels."""
        zyx = self.backend.xp.empty((len(index), 3))
        self.backend.elementwise(_zyx, index, *self.low, *self.shape[1:], *zyx.T)
        return zyx

    def in_voxels(self, vectors_mm: Array) -> Array:
        """[3, n] positions or steps as [3, n] along the slabs' z, y and x. Their affine has no origin of its own."""
        return self._to_index[:, :3] @ vectors_mm

    def nearest(self, points_mm: Array) -> Array:
        """The flat index of the voxel nearest to each of [3, n] points."""
        return self.backend.elementwise(_flat, *self.in_voxels(points_mm), *self.low, *self.shape)

    def smooth_around(self, zyx: Array, steps: Array) -> Array:
        """`Backend.sample` of the smoothed box in the slabs' indices, in which every backend breaks ties alike."""
        return self.backend.sample(Lattice(self.smooth, self.backend.constant(UNCHANGED), self.low), zyx, steps)

    def noise_at(self, points_mm: Array) -> Noise:
        """Level and spread of the soft tissue among some points, by medians, which the odd bright voxel cannot move."""
        backend = self.backend
        points, origin = backend.upload(points_mm), backend.constant(ORIGIN)
        hu, around = (
            backend.to_host(backend.sample(Lattice(volume, self._to_index, self.low), points, offsets))
            for volume, offsets in ((self.hu, origin), (self.smooth, backend.constant(WIDE_MM)))
        )
        smooth = around[:, 0]
        soft = np.flatnonzero(np.abs(smooth - USUAL_BLOOD_HU) < SOFT_WITHIN_HU)
        if len(soft) < MIN_SOFT_SAMPLES:
            return Noise(float(USUAL_BLOOD_HU), 1.0, 1.0, 1.0)
        hu, smooth, wide = hu.take(soft), smooth.take(soft), (around @ np.full(len(WIDE_MM), 1 / len(WIDE_MM)))[soft]
        blood = median(smooth)
        spreads = (max(SD_PER_MAD * median(np.abs(v - np.float32(blood))), 1.0) for v in (hu, smooth, wide))
        return Noise(blood, *spreads)
