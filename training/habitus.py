"""Builds that the traced patients lack: no fat round the heart, and a sunken breastbone."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpucad.calcium.anatomy.landmarks import ROWS
from gpucad.scan import open_grid, spacing_of

MUSCLE_HU, FAT_FROM_HU, LUNG_HU = 30, -220, -350
CLEAR_OF_LUNG_MM = 1.5
"""What is nearer to lung is only its blurred edge."""


def starve(hu: np.ndarray, affine: np.ndarray, share: float) -> None:
    """Raise the fat of a float volume by that share of the way to muscle, in place. Its noise stays."""
    pixel_mm = spacing_of(affine)[1:]
    smooth = ndimage.uniform_filter(hu, (1, *(2 * np.rint(0.9 / pixel_mm).astype(int) + 1)))
    reach = 2 * np.rint(CLEAR_OF_LUNG_MM / pixel_mm).astype(int).clip(1) + 1
    is_fat = (smooth > FAT_FROM_HU) & (ndimage.minimum_filter(smooth, (1, *reach)) > LUNG_HU)
    hu += is_fat * np.float32(share) * (MUSCLE_HU - smooth).clip(0)


@dataclass(frozen=True)
class Funnel:
    """The front of the chest is pressed back towards the spine, and the heart gives way to the left."""

    sternum_x: float
    front_y: float
    spine_y: float
    depth_mm: float
    width_mm: float

    @classmethod
    def random(cls, shape: np.ndarray, rng: np.random.Generator) -> "Funnel":
        sternum_x = shape[ROWS["ascending"], 0].mean() + rng.normal(5, 8)
        front_y, spine_y = shape[ROWS["heart"], 1].min(), shape[ROWS["descending"], 1].mean()
        return cls(sternum_x, front_y, spine_y, rng.uniform(10, 30), rng.uniform(28, 50))

    def _move(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along x and y, of what ends at a place."""
        forwards = ((self.spine_y - y) / (self.spine_y - self.front_y - self.depth_mm)).clip(0, 1)
        beside = (x - self.sternum_x) / self.width_mm
        leftwards = 0.5 * np.sin(np.pi * forwards) ** 2 * np.exp(-0.5 * (beside / 2) ** 2)
        return self.depth_mm * leftwards, self.depth_mm * forwards * np.exp(-0.5 * beside**2)

    def points(self, points: np.ndarray) -> np.ndarray:
        moved = points.copy()
        for _ in range(20):
            moved[:, :2] = points[:, :2] + np.column_stack(self._move(moved[:, 0], moved[:, 1]))
        return moved

    def volume(self, volume: np.ndarray, affine: np.ndarray, order: int) -> np.ndarray:
        _, y, x = (axis[0] for axis in open_grid(volume.shape, affine))
        dx, dy = self._move(*np.broadcast_arrays(x, y))
        source = np.indices(volume.shape[1:]) - np.array([dy, dx]) / spacing_of(affine)[1:, None, None]
        return np.array([ndimage.map_coordinates(plane, source, order=order, mode="nearest") for plane in volume])
