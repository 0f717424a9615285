"""The scan at 2, 4, 8 and 16 mm, on the host, where the anatomy is found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.threads import spans
from gpucad.calcium.volume.slabs import Slabs
from gpucad.geometry import block_factors, block_means
from gpucad.scan import AIR_HU, regrid, spacing_of, transform

CELLS_MM = (2, 4, 8, 16)
MAX_HU = 1022
UNSEEN = MAX_HU + 1
"""The value of every place outside the scan."""


class Level:
    def __init__(self, hu: np.ndarray, affine: np.ndarray) -> None:
        self._framed = np.pad(hu, 1, constant_values=UNSEEN)
        self.hu, self.affine = self._framed[1:-1, 1:-1, 1:-1], affine
        self._to_framed = np.linalg.inv(regrid(affine, -1.5))

    def around(self, anchors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The nearest cell's HU at each of [..., 3] anchors plus each of [..., n, 3] offsets, as [..., n]."""
        base = transform(self._to_framed, anchors).astype(np.float32)
        steps = (offsets @ self._to_framed[:3, :3].T).astype(np.float32)
        flat: Any = 0
        for axis, size in enumerate(self._framed.shape):
            place = base[..., axis, None] + np.ascontiguousarray(steps[..., axis])
            flat = flat * size + place.clip(np.float32(0), np.float32(size - 1), out=place).astype(np.int32)
        return self._framed.take(flat)

    def at(self, points: np.ndarray) -> np.ndarray:
        return self.around(points, np.zeros((1, 3)))[..., 0]

    def shrunk(self, cell_mm: float) -> "Level":
        factors = block_factors(spacing_of(self.affine), self.hu.shape, cell_mm)
        return Level(block_means(self.hu, factors, np), regrid(self.affine, (np.array(factors) - 1) / 2, factors))


@dataclass(frozen=True)
class Pyramid:
    levels: dict[int, Level]

    @classmethod
    def above(cls, finest: Level) -> "Pyramid":
        levels = [finest]
        for cell_mm in CELLS_MM[1:]:
            levels.append(levels[-1].shrunk(cell_mm))
        return cls(dict(zip(CELLS_MM, levels, strict=True)))

    @classmethod
    def of(cls, slabs: Slabs, backend: Backend) -> "Pyramid":
        factors = [1, *block_factors(slabs.spacing_mm, slabs.hu.shape, CELLS_MM[0])[1:]]
        parts = backend.map(lambda span: block_means(slabs.hu[span], factors, backend.xp), spans(len(slabs.hu), 8))
        hu = backend.to_host(backend.xp.concatenate(parts)).clip(max=MAX_HU)
        return cls.above(Level(hu, regrid(slabs.affine, (np.array(factors) - 1) / 2, factors)))

    @property
    def finest(self) -> Level:
        return self.levels[CELLS_MM[0]]

    def share_seen(self, points: np.ndarray) -> float:
        return float(np.mean(self.finest.at(points) != UNSEEN))


def _tissue_table() -> np.ndarray:
    hu = np.arange(AIR_HU, UNSEEN + 1)
    table = np.stack([(-150 - hu) / 600, (20 - hu) / 100, (hu - 100) / 300], axis=1).clip(0, 1).astype(np.float32)
    return np.roll(table, AIR_HU, axis=0)  # Negative HU then index it from the end.


TISSUES = _tissue_table()
"""By HU: how much a cell looks like lung, like fat or lung, and like bone."""
