"""Where calcium of the heart or aorta can lie, allowing for error in their outlines."""

from typing import Any

import numpy as np

from gpucad.backends.filters import enclosed
from gpucad.backends.tables import Array
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.surface import Patches
from gpucad.calcium.volume.search_box import Cells, SearchBox

CELL_MM = 4.0
HEART_DEPTHS_MM = np.linspace(0, 13, 4)[:, None]
"""Outwards from the heart's outline, a cell at a time. Coronaries run on it, and it can be several mm off."""
AORTA_DEPTHS_MM = np.linspace(-3, 3, 3)[:, None]
"""Either side of the aorta's wall."""


def _along_normal(xp: Any, point: Array, normal: Array, depth_mm: Array) -> Array:
    return point + depth_mm * normal


class Zone:
    def __init__(self, anatomy: Anatomy, box: SearchBox) -> None:
        size = box.voxels_in(CELL_MM)
        self._box, backend = box, box.backend
        self._cells = Cells((0, 0, 0), size, tuple(-(-side // n) for side, n in zip(box.shape, size, strict=True)))
        self._grid = backend.xp.zeros(self._cells.shape, bool)
        self._paint(anatomy.heart_patches, HEART_DEPTHS_MM)
        for axis in (2, 1, 0):
            self._grid = enclosed(self._grid, axis, backend)
        self._paint(anatomy.aorta_patches, AORTA_DEPTHS_MM)

    def _paint(self, surface: Patches, depths_mm: np.ndarray) -> None:
        box, backend = self._box, self._box.backend
        points = backend.elementwise(
            _along_normal, surface.points[:, None], surface.normals[:, None], backend.constant(depths_mm)
        )
        self._grid.reshape(-1)[box.cells(box.nearest(points.reshape(3, -1)), self._cells)] = True

    def holds(self, index: Array) -> Array:
        return self._grid.take(self._box.cells(index, self._cells))
