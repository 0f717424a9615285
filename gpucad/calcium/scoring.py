"""Agatston, volume and mass scores, and the two risk scales."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Statistics
from gpucad.errors import RefusedError

ARTERIES = ("LM", "LAD", "LCX", "RCA")
CORONARY = (*ARTERIES, "coronary")
"""The labels that count in the totals. In labels.nii.gz they are 1 to 5."""
WEIGHT_STEPS_HU = (200, 300, 400)
CATEGORY_LIMITS = (10, 100, 400)
DRS_LIMITS = (100, 300)


@dataclass(frozen=True)
class Rule:
    """What counts as calcium."""

    threshold_hu: int = 130
    min_area_mm2: float = 1.0
    mass_factor: float | None = None
    """mg per cm³ and HU. None takes the scan's own, if it has one."""

    def __post_init__(self) -> None:
        if not 50 <= self.threshold_hu <= 1000 or self.threshold_hu != int(self.threshold_hu):
            raise RefusedError(f"the threshold is {self.threshold_hu} HU. Give a whole number from 50 to 1000.")
        if not 0 <= self.min_area_mm2 <= 100:
            raise RefusedError(f"the least area is {self.min_area_mm2} mm2. Give one from 0 to 100.")
        if self.mass_factor is not None and not 0 < self.mass_factor < math.inf:
            raise RefusedError(f"the mass factor is {self.mass_factor}. Give a positive one, such as 0.8.")
        object.__setattr__(self, "threshold_hu", int(self.threshold_hu))

    def counts(self, pieces: Statistics, pixel_mm2: float) -> np.ndarray:
        """Which pieces are large enough to score. The margin forgives a pixel size stored as float32."""
        return pieces.count * pixel_mm2 >= self.min_area_mm2 * (1 - 1e-6)

    def describe(self) -> dict[str, Any]:
        return {
            "threshold_hu": self.threshold_hu,
            "min_area_mm2": self.min_area_mm2,
            "mass_factor": self.mass_factor,
            "lesion": "26-connected voxels at or above the threshold",
            "agatston": "each 8-connected piece of min_area_mm2 or more adds area x weight x increment / 3 mm",
            "weight_steps_hu": list(WEIGHT_STEPS_HU),
        }


def voxel_weights(
    index: np.ndarray, hu: np.ndarray, shape: tuple[int, ...], pixel_mm2: float, rule: Rule, backend: Backend
) -> np.ndarray:
    """The Agatston weight, 0 to 4, of each of a set of voxels, given by flat index into `shape`.

    Pieces are formed from the whole set, so the total does not depend on how it is shared among arteries.
    """
    if not len(index):
        return np.zeros(0, np.int64)
    z, y, x = np.unravel_index(index, shape)
    place = np.unique(z, return_inverse=True)[1], y - y.min(), x - x.min()
    painted = np.zeros([axis.max() + 1 for axis in place], np.int16)
    painted[place] = hu
    volume = backend.xp.asarray(painted)
    runs = backend.label(volume, 1)
    pieces, _ = backend.statistics(volume, runs)
    weight = (1 + np.searchsorted(WEIGHT_STEPS_HU, pieces.peak_hu, "right")) * rule.counts(pieces, pixel_mm2)
    run = np.searchsorted(backend.to_host(runs.start), np.ravel_multi_index(place, painted.shape), "right") - 1
    return weight[backend.to_host(runs.piece)[run]]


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
