"""Where the true total lies, 9 times in 10: the total that a standard scan of the same heart would give.

Doubtful objects set two bounds. Each is then widened by what noise, a sharp kernel and thick slices do to a total, as
learnt from scans whose standard total is known.
"""

from dataclasses import dataclass

import numpy as np

from gpucad.calcium.volume.quality import Quality
from gpucad.learn.store import Stored
from gpucad.scan import THICK_MM

TAIL = 0.05
MOST_IN_DOUBT = 10
"""Every choice among so many objects is weighed. The others, which matter less, go the likelier way."""
LEAST_SCORE = 0.8
"""Of one lesion of 1 mm² on a 2.4 mm slice. A bound under it is 0."""
STANDARD_NOISE_HU, STANDARD_SMOOTHED_HU, STANDARD_STEEPNESS = 30, 16, 0.87
"""What passes these is worse than a standard scan."""
FLAWS = ("any", "noise", "blotches", "sharp", "thick")
TERMS = tuple(f"{flaw}_{size}" for size in ("total", "root", "fixed") for flaw in FLAWS)


def doubt(scores: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """The total's 5th and 95th centiles, if each object is coronary with its probability.

    >>> doubt(np.array([100.0, 20, 7]), np.array([0.99, 0.6, 0.01])).tolist()
    [100.0, 120.0]
    """
    order = np.argsort(-scores * probability * (1 - probability), kind="stable")
    weighed, rest = order[:MOST_IN_DOUBT], order[MOST_IN_DOUBT:]
    totals, chances = np.array([scores[rest] @ (probability[rest] >= 0.5)]), np.ones(1)
    for score, p in zip(scores[weighed].tolist(), probability[weighed].tolist(), strict=True):
        totals, chances = np.append(totals, totals + score), np.append(chances * (1 - p), chances * p)
    rising = np.argsort(totals, kind="stable")
    return np.asarray(totals[rising[np.searchsorted(np.cumsum(chances[rising]), [TAIL, 1 - TAIL])]])


def flaws(quality: Quality) -> np.ndarray:
    """As FLAWS. But for the first, they are 0 in a standard scan and about 1 in a poor one."""
    noise = quality.noise
    excess = (
        (noise.sd - STANDARD_NOISE_HU) / 60,
        (noise.smoothed_sd - STANDARD_SMOOTHED_HU) / 20,
        (quality.steepness - STANDARD_STEEPNESS) / 0.4,
        (quality.increment_mm - THICK_MM) / 1.5,
    )
    return np.array([1, *excess]).clip(0)


def terms(bounds: np.ndarray, quality: Quality) -> np.ndarray:
    """[2, TERMS]. A lesion's rim, where the threshold acts, grows as the root of its score."""
    poor = flaws(quality)
    return np.column_stack([np.outer(bounds, poor), np.outer(np.sqrt(bounds), poor), [[0, *poor[1:]]] * 2])


@dataclass(frozen=True)
class Ranges:
    weights: np.ndarray  # [2, TERMS]

    def of(self, scores: np.ndarray, probability: np.ndarray, total: float, quality: Quality) -> tuple[float, float]:
        """It always holds the `total` that is reported."""
        bounds = doubt(scores, probability)
        low, high = (bounds + np.sum(self.weights * terms(bounds, quality), axis=1)).round(1).tolist()
        return min(low * (low >= LEAST_SCORE) + 0.0, total), max(high * (high >= LEAST_SCORE) + 0.0, total)

    def to_stored(self) -> Stored:
        return {"terms": TERMS, "weights": self.weights}

    @classmethod
    def from_stored(cls, stored: Stored) -> "Ranges":
        weights = dict(zip(stored["terms"], stored["weights"].T, strict=True))
        return cls(np.column_stack([weights[name] for name in TERMS]))
