"""The part of the slabs that is searched for calcium, with its smoothed copy and its noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Array
from gpucad.backends.threads import spans
from gpucad.calcium.volume.slabs import Slabs
from gpucad.scan import SD_PER_MAD

SMOOTHING_REACH_MM = 0.75


@dataclass(frozen=True)
class Noise:
    blood_hu: float
    sd: float
    smoothed_sd: float


def slide(volume: Array, reach: tuple[int, ...], combine: Any) -> Array:
    """Fold each voxel's in-slice window, `reach` pixels each way, with a ufunc. Edges repeat outwards."""
    for axis, pixels in zip((1, 2), reach, strict=True):
        source = volume.swapaxes(0, axis)
        volume = volume.copy()
        total = volume.swapaxes(0, axis)
        for step in range(1, min(pixels, len(source) - 1) + 1):
            for into, other in (
                (total[step:], source[:-step]), (total[:step], source[:1]),
                (total[:-step], source[step:]), (total[-step:], source[-1:]),
            ):  # fmt: skip
                combine(into, other, out=into)
    return volume


class Region:
    """A box of the slabs. Flat indices are the box's own unless a name says otherwise."""

    def __init__(self, slabs: Slabs, box_mm: np.ndarray, backend: Backend) -> None:
        xp = backend.xp
        corners = slabs.index(np.array(np.meshgrid(*box_mm.T)).reshape(3, -1).T)
        last = np.array(slabs.hu.shape) - 1
        self.low = np.floor(corners.min(axis=0)).clip(0, last).astype(int)
        high = np.ceil(corners.max(axis=0)).clip(self.low, last).astype(int) + 1
        self.slabs, self.backend = slabs, backend
        self.hu = xp.ascontiguousarray(slabs.hu[tuple(map(slice, self.low.tolist(), high.tolist()))])
        self.shape: tuple[int, ...] = self.hu.shape
        self.reach = tuple(np.rint(SMOOTHING_REACH_MM / slabs.spacing_mm[1:]).clip(1).astype(int).tolist())
        self.smooth = xp.empty_like(self.hu)
        window = (2 * self.reach[0] + 1) * (2 * self.reach[1] + 1)

        def smooth(span: slice) -> None:
            part = xp.minimum(self.hu[span], np.int16(3071)).astype(np.int16 if window <= 10 else np.int32, copy=False)
            self.smooth[span] = slide(part, self.reach, xp.add) // window

        backend.map(smooth, spans(len(self.hu), 4))

    def zyx(self, index: np.ndarray) -> np.ndarray:
        return np.stack(np.unravel_index(index, self.shape), axis=-1)

    def position(self, index: np.ndarray) -> np.ndarray:
        return self.slabs.position(self.zyx(index) + self.low)

    def in_slabs(self, index: np.ndarray) -> np.ndarray:
        """The slabs' flat index of the same voxels."""
        return np.ravel_multi_index(tuple((self.zyx(index) + self.low).T), self.slabs.hu.shape)

    def from_slabs(self, index: np.ndarray) -> np.ndarray:
        zyx = np.unravel_index(index, self.slabs.hu.shape)
        return np.ravel_multi_index(tuple(axis - low for axis, low in zip(zyx, self.low, strict=True)), self.shape)

    def nearest(self, points_mm: np.ndarray) -> np.ndarray:
        """The flat index of the voxel nearest to each point."""
        zyx = np.rint(self.slabs.index(points_mm)).astype(np.intp) - self.low
        return np.ravel_multi_index(tuple(np.moveaxis(zyx, -1, 0)), self.shape, mode="clip")

    def take(self, volume: Array, index: np.ndarray) -> np.ndarray:
        return self.backend.to_host(volume.ravel().take(self.backend.xp.asarray(index)))

    def noise_at(self, points_mm: np.ndarray) -> Noise:
        """Level and spread of the soft tissue among some points, by medians, which the odd bright voxel cannot move."""
        index = self.nearest(points_mm)
        hu, smooth = self.take(self.hu, index), self.take(self.smooth, index)
        soft = np.abs(smooth - 40) < 160
        if soft.sum() < 20:
            return Noise(40.0, 1.0, 1.0)
        blood = float(np.median(smooth[soft]))
        sd, smoothed_sd = (max(SD_PER_MAD * float(np.median(np.abs(v[soft] - blood))), 1.0) for v in (hu, smooth))
        return Noise(blood, sd, smoothed_sd)
