"""Comparing what a model finds with a reference standard."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.lesions.classify import Lesions, judge
from gpucad.calcium.model import CalciumModel
from gpucad.calcium.scoring import ARTERIES, VALVES, Rule, agatston_scores
from gpucad.calcium.training.cases import AORTA, CLASSES, UNSURE, Case, Reference, class_of
from gpucad.calcium.volume.slabs import Grid
from gpucad.results import millimetres
from gpucad.scan import transform

FOUND_SHARE, LEAST_PROBABILITY = 0.5, 0.01


class Error(NamedTuple):
    """A true lesion that was missed, or a detection that is false."""

    error: str
    label: str
    point_mm: list[float]
    agatston: float
    probability: float


@dataclass(frozen=True)
class Outcome:
    """One scan.

    A true lesion is found when at least half of it is; a detection is false when it holds no true voxel.
    """

    id: str
    patient: str
    agatston: float
    true_agatston: float
    true_kind: np.ndarray  # [true lesions]
    true_mm3: np.ndarray
    true_simulated: np.ndarray
    found_mm3: np.ndarray
    found_at: np.ndarray
    """The highest cut at which each true lesion is found."""
    named_right: np.ndarray
    false_at: np.ndarray
    """The probability of every candidate lesion that holds no true voxel."""
    false_mm3: float
    errors: tuple[Error, ...]
    agatston_range: tuple[float, float]
    valves: np.ndarray
    """[VALVES, 2]: the reference's score and ours."""
    cut: float

    @property
    def found(self) -> np.ndarray:
        return self.found_at >= self.cut

    @property
    def false(self) -> int:
        return int(np.sum(self.false_at >= self.cut))

    def of_inserted(self) -> "Outcome":
        """Without the patient's own lesions, which every simulated copy of the scan repeats. Scores stay whole."""
        per_lesion = ("true_kind", "true_mm3", "true_simulated", "found_mm3", "found_at", "named_right")
        return replace(self, **{name: getattr(self, name)[self.true_simulated] for name in per_lesion})


def true_scores(reference: Reference, grid: Grid, backend: Backend) -> np.ndarray:
    """The Agatston score of each of the reference's lesions, or 0 for one that is not surely coronary."""
    coronary = (reference.kind >= 0) & (reference.kind < AORTA)
    lesion = np.where(coronary[reference.lesion], reference.lesion, -1)
    index, hu = reference.index[lesion >= 0], reference.hu[lesion >= 0]
    return agatston_scores(index, hu, lesion[lesion >= 0], coronary, grid, Rule(), backend)


def _valves(case: Case, lesions: Lesions, backend: Backend) -> np.ndarray:
    found, reference, scores = case.candidates, case.reference, []
    for valve in VALVES:
        for voxels, is_valve in (
            (reference, reference.kind[reference.lesion] == class_of(valve)),
            (found, (lesions.label == valve)[lesions.of_voxel]),
        ):
            index, hu = voxels.index[is_valve], voxels.hu[is_valve]
            scores.append(agatston_scores(index, hu, 0 * index, np.ones(1, bool), case.grid, Rule(), backend)[0])
    return np.reshape(scores, (len(VALVES), 2))


def _peak_mm(case: Case, voxels: Candidates | Reference, mine: np.ndarray) -> list[float]:
    index = voxels.index[mine][voxels.hu[mine].argmax()]
    return list(millimetres(transform(case.to_lps, np.array(np.unravel_index(index, case.grid[0])))))


def scored(case: Case, lesions: Lesions, is_unsure: np.ndarray, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's lesion, and each lesion's score. Unlikely lesions and `is_unsure` voxels are -1 and count nothing.

    So are the other voxels of a lesion that has such voxels and no true ones.
    """
    found, lesion, count = case.candidates, lesions.of_voxel, len(lesions.label)
    kind = case.reference.kind_at(found.index)
    holds_true = np.bincount(lesion, (kind >= 0) & (kind < AORTA), count) > 0
    left_out = (~holds_true & (np.bincount(lesion, is_unsure, count) > 0)) | (lesions.probability < LEAST_PROBABILITY)
    counted = np.where(left_out[lesion] | is_unsure, -1, lesion)
    index, hu = found.index[counted >= 0], found.hu[counted >= 0]
    return counted, agatston_scores(index, hu, counted[counted >= 0], lesions.coronary, case.grid, Rule(), backend)


def compare(case: Case, model: CalciumModel, backend: Backend) -> Outcome:
    """Lesions that score 0, and whatever the reference is unsure of, are left out of both sides."""
    found, reference, voxel_mm3 = case.candidates, case.reference, case.grid[2]
    lesions = judge(found, case.features, model, backend)
    true_lesion, kind = reference.lesion_at(found.index), reference.kind_at(found.index)
    is_true, lesion = (kind >= 0) & (kind < AORTA), lesions.of_voxel
    counted, scores = scored(case, lesions, kind == UNSURE, backend)
    is_false = (np.bincount(lesion, is_true, len(scores)) == 0) & (scores > 0)
    truth, total = true_scores(reference, case.grid, backend), float(scores[lesions.coronary].sum())

    # A lesion whose best part reaches the cut counts, though its mean may fall short.
    rank = np.where(lesions.coronary, lesions.probability.clip(model.cut), lesions.probability)
    accepted = (lesions.coronary & (scores > 0))[lesion] & (counted >= 0)
    sizes, wanted = np.bincount(reference.lesion, minlength=len(truth)), np.flatnonzero(truth > 0)
    found_at, found_voxels, named_right = [], [], []
    for number in wanted:
        mine = true_lesion == number
        ranked = np.sort(np.pad(rank[lesion[mine]], (0, sizes[number] - mine.sum())))[::-1]
        found_at.append(ranked[int(np.ceil(FOUND_SHARE * sizes[number])) - 1])
        found_voxels.append(np.count_nonzero(mine & accepted))
        names = lesions.label[lesion[mine & accepted]]
        named_right.append(
            reference.kind[number] < len(ARTERIES)
            and 2 * np.sum(names == ARTERIES[reference.kind[number]]) > len(names)
        )
    misses = [
        Error("missed", CLASSES[reference.kind[i]], _peak_mm(case, reference, reference.lesion == i), truth[i], at)
        for i, at in zip(wanted, found_at, strict=True)
        if at < model.cut
    ]
    false = [
        Error("false", str(lesions.label[i]), _peak_mm(case, found, lesion == i), scores[i], lesions.probability[i])
        for i in np.flatnonzero(is_false & lesions.coronary)
    ]
    assert model.ranges
    return Outcome(
        case.id,
        case.patient,
        total,
        float(truth.sum()),
        reference.kind[wanted],
        sizes[wanted] * voxel_mm3,
        reference.simulated[wanted],
        np.array(found_voxels) * voxel_mm3,
        np.array(found_at),
        np.array(named_right, bool),
        rank[is_false],
        np.count_nonzero(accepted & ~is_true) * voxel_mm3,
        (*misses, *false),
        model.ranges.of(scores, lesions.probability, total, case.quality),
        _valves(case, lesions, backend),
        model.cut,
    )
