"""Agatston, volume and mass scores, and the two risk scales."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.rows import neighbours_or_self
from gpucad.backends.tables import IN_SLICE, Array
from gpucad.calcium.volume.slabs import Grid
from gpucad.errors import RefusedError

ARTERIES = ("LM", "LAD", "LCX", "RCA")
CORONARY = (*ARTERIES, "coronary")
"""The labels that count in the totals. In labels.nii.gz they are 1 to 5."""
VALVES = ("aortic_valve", "mitral")
SCORED_APART = ("aorta", *VALVES)
NAMED = (*SCORED_APART, "pericardium", "bone")
"""The calcium that is not coronary, and that a model can name."""
WEIGHT_STEPS_HU = (200, 300, 400)
CATEGORY_LIMITS = (10, 100, 400)
DRS_LIMITS = (100, 300)


@dataclass(frozen=True)
class Rule:
    """What counts as calcium.

    Attributes:
        threshold_hu: The least value of a lesion's voxel: a whole number from 50 to 1000.
        min_area_mm2: The least area of a piece that scores on a slice, from 0 to 100.
        mass_factor: mg per cm³ and HU. None takes the scan's own, if it has one.
    """

    threshold_hu: int = 130
    min_area_mm2: float = 1.0
    mass_factor: float | None = None

    def __post_init__(self) -> None:
        if not 50 <= self.threshold_hu <= 1000 or self.threshold_hu != int(self.threshold_hu):
            raise RefusedError(f"the threshold is {self.threshold_hu} HU. Give a whole number from 50 to 1000.")
        if not 0 <= self.min_area_mm2 <= 100:
            raise RefusedError(f"the least area is {self.min_area_mm2} mm2. Give one from 0 to 100.")
        if self.mass_factor is not None and not 0 < self.mass_factor < math.inf:
            raise RefusedError(f"the mass factor is {self.mass_factor}. Give a positive one, such as 0.8.")
        object.__setattr__(self, "threshold_hu", int(self.threshold_hu))

    def least_pixels(self, pixel_mm2: float) -> int:
        """Of a piece that scores. The margin forgives a pixel size stored as float32."""
        return math.ceil(self.min_area_mm2 * (1 - 1e-6) / pixel_mm2)

    def describe(self) -> dict[str, Any]:
        return {
            "threshold_hu": self.threshold_hu,
            "min_area_mm2": self.min_area_mm2,
            "mass_factor": self.mass_factor,
            "lesion": "26-connected voxels at or above the threshold",
            "agatston": "each 8-connected piece of min_area_mm2 or more adds area x weight x increment / 3 mm",
            "weight_steps_hu": list(WEIGHT_STEPS_HU),
        }


def _alike_or_self(xp: Any, neighbour: Array, own: Array, its_side: Array, own_side: Array) -> Array:
    return xp.where(its_side == own_side, neighbour, own)


def _weight(xp: Any, pixels: Array, peak_hu: Array, least_pixels: int) -> Array:
    weight = (pixels >= least_pixels).astype(np.float64)
    return sum((weight * (peak_hu >= step) for step in WEIGHT_STEPS_HU), weight)


def agatston_scores(
    index: np.ndarray,
    hu: np.ndarray,
    lesion: np.ndarray,
    coronary: np.ndarray,
    grid: Grid,
    rule: Rule,
    backend: Backend,
) -> np.ndarray:
    """Each lesion's score, from each voxel's rising flat index, HU and lesion, which is -1 for none.

    All coronary voxels form their pieces together, so the total does not depend on how it is shared among arteries.
    They never form one with other voxels. Weights are whole numbers, so every backend gives the same sums.
    """
    xp, (shape, pixel_mm2, voxel_mm3), count = backend.xp, grid, len(index)
    side = np.append(coronary, -1).take(lesion)
    index, hu, side, after_none = backend.upload(np.array([index, hu, side, lesion + 1]))
    own, neighbours = neighbours_or_self(index, shape, backend)
    in_slice = neighbours[IN_SLICE]
    piece = backend.roots(backend.elementwise(_alike_or_self, in_slice, own, side.take(in_slice), side))
    peak_hu = xp.zeros(count, np.int64)
    xp.maximum.at(peak_hu, piece, hu)
    weight = backend.elementwise(
        _weight, backend.totals(piece, xp.ones(count), count), peak_hu, rule.least_pixels(pixel_mm2)
    )
    weights = backend.totals(after_none, weight.take(piece), len(coronary) + 1)
    return backend.to_host(weights)[1:] * voxel_mm3 / 3


def risk_category(agatston: float) -> int:
    """1 up to 10, 2 up to 100, 3 up to 400, 4 above.

    >>> [risk_category(score) for score in (0, 10, 10.1, 400, 401)]
    [1, 1, 2, 3, 4]
    """
    return 1 + sum(round(agatston, 6) > limit for limit in CATEGORY_LIMITS)


def cac_drs(agatston: float, arteries: int | None) -> str:
    """The CAC-DRS category. N is left off A0, and where the number of calcified arteries is not known.

    >>> cac_drs(0, 0), cac_drs(99.9, 1), cac_drs(100, 3), cac_drs(300, None)
    ('A0', 'A1/N1', 'A2/N3', 'A3')
    """
    grade = (agatston > 0) + sum(round(agatston, 6) >= limit for limit in DRS_LIMITS)
    return f"A{grade}/N{arteries}" if grade and arteries else f"A{grade}"
