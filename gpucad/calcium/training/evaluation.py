"""Comparing what a model finds with a reference standard."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.lesions.classify import judge
from gpucad.calcium.model import CalciumModel
from gpucad.calcium.scoring import ARTERIES, Rule, agatston_scores, risk_category
from gpucad.calcium.training.cases import AORTA, UNSURE, Case, Reference
from gpucad.calcium.volume.slabs import Grid
from gpucad.learn.metrics import Figures, confusion, icc, ratio, weighted_kappa, with_intervals

FOUND_SHARE = 0.5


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

    def of_inserted(self) -> "Outcome":
        """Without the patient's own lesions, which every simulated copy of the scan repeats. Scores stay whole."""
        per_lesion = ("true_kind", "true_mm3", "true_simulated", "found_mm3", "found_at", "named_right")
        return replace(self, **{name: getattr(self, name)[self.true_simulated] for name in per_lesion})


def true_scores(reference: Reference, grid: Grid, backend: Backend) -> np.ndarray:
    """The Agatston score of each of the reference's lesions, or 0 for one that is not surely coronary."""
    coronary = (reference.kind >= 0) & (reference.kind < AORTA)
    lesion = np.where(coronary[reference.lesion], reference.lesion, -1)
    return agatston_scores(reference.index, reference.hu, lesion, coronary, grid, Rule(), backend)


def compare(case: Case, model: CalciumModel, backend: Backend) -> Outcome:
    """Lesions that score 0, and whatever the reference is unsure of, are left out of both sides."""
    found, reference, rule = case.candidates, case.reference, Rule()
    grid = case.shape, case.pixel_mm2, case.voxel_mm3
    lesions = judge(found, case.features, model, backend)
    true_lesion, kind = reference.lesion_at(found.index), reference.kind_at(found.index)
    is_true, lesion, count = (kind >= 0) & (kind < AORTA), lesions.of_voxel, len(lesions.label)
    holds_true = np.bincount(lesion, is_true, count) > 0
    unsure = ~holds_true & (np.bincount(lesion, kind == UNSURE, count) > 0)
    counted = np.where(unsure[lesion] | (kind == UNSURE) | (lesions.probability[lesion] < 0.01), -1, lesion)
    scores = agatston_scores(found.index, found.hu, counted, lesions.coronary, grid, rule, backend)
    truth = true_scores(reference, grid, backend)

    accepted = (lesions.coronary & (scores > 0))[lesion] & (counted >= 0)
    sizes, wanted = np.bincount(reference.lesion, minlength=len(truth)), np.flatnonzero(truth > 0)
    found_at, found_voxels, named_right = [], [], []
    for number in wanted:
        mine = true_lesion == number
        ranked = np.sort(np.pad(lesions.probability[lesion[mine]], (0, sizes[number] - mine.sum())))[::-1]
        found_at.append(ranked[int(np.ceil(FOUND_SHARE * sizes[number])) - 1])
        found_voxels.append(np.count_nonzero(mine & accepted))
        names = lesions.label[lesion[mine & accepted]]
        named_right.append(
            reference.kind[number] < len(ARTERIES)
            and 2 * np.sum(names == ARTERIES[reference.kind[number]]) > len(names)
        )
    return Outcome(
        case.id,
        case.patient,
        float(scores[lesions.coronary].sum()),
        float(truth.sum()),
        reference.kind[wanted],
        sizes[wanted] * case.voxel_mm3,
        reference.simulated[wanted],
        np.array(found_voxels) * case.voxel_mm3,
        np.array(found_at),
        np.array(named_right, bool),
        lesions.probability[~holds_true & (scores > 0)],
        np.count_nonzero(accepted & ~is_true) * case.voxel_mm3,
    )


def _counts(outcome: Outcome) -> dict[str, float]:
    found = outcome.found_at >= 0.5
    counts = {
        "lesions": len(found),
        "found": found.sum(),
        "false": np.sum(outcome.false_at >= 0.5),
        "true_mm3": outcome.true_mm3.sum(),
        "found_mm3": outcome.found_mm3.sum(),
        "false_mm3": outcome.false_mm3,
    }
    for kind, artery in enumerate(ARTERIES):
        mine = outcome.true_kind == kind
        counts |= {
            artery: mine.sum(),
            f"{artery}_found": found[mine].sum(),
            f"{artery}_named": (found & outcome.named_right)[mine].sum(),
        }
    return {name: float(value) for name, value in counts.items()}


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
    """The figures with 95% intervals over patients, the counts behind them, and the table of risk categories."""
    rows = [_counts(outcome) for outcome in outcomes]
    table = np.array([list(row.values()) for row in rows])
    scores = np.array([[outcome.true_agatston, outcome.agatston] for outcome in outcomes])
    categories = np.vectorize(risk_category)(scores) - 1

    def measure(scans: np.ndarray) -> Figures:
        n = dict(zip(rows[0], table[scans].sum(axis=0), strict=True))
        agreement = confusion(categories[scans, 0], categories[scans, 1], 4)
        figures = {
            "lesion_sensitivity": ratio(n["found"], n["lesions"]),
            "lesion_precision": ratio(n["found"], n["found"] + n["false"]),
            "lesion_f1": ratio(2 * n["found"], n["lesions"] + n["found"] + n["false"]),
            "false_positives_per_scan": ratio(n["false"], len(scans)),
            "volume_sensitivity": ratio(n["found_mm3"], n["true_mm3"]),
            "volume_precision": ratio(n["found_mm3"], n["found_mm3"] + n["false_mm3"]),
            "volume_f1": ratio(2 * n["found_mm3"], n["true_mm3"] + n["found_mm3"] + n["false_mm3"]),
            "agatston_icc": icc(scores[scans, 0], scores[scans, 1]),
            "category_accuracy": ratio(np.trace(agreement), len(scans)),
            "category_kappa": weighted_kappa(agreement),
        }
        for artery in ARTERIES:
            figures[f"{artery}_sensitivity"] = ratio(n[f"{artery}_found"], n[artery])
            figures[f"{artery}_named_right"] = ratio(n[f"{artery}_named"], n[f"{artery}_found"])
        return figures

    patients = np.array([outcome.patient for outcome in outcomes])
    totals = dict(zip(rows[0], table.sum(axis=0), strict=True))
    return {
        "counts": {
            "scans": len(outcomes),
            "patients": len(set(patients)),
            **{name: int(totals[name]) for name in ("lesions", "found", "false")},
        },
        "figures": with_intervals(measure, patients),
        "category_table": confusion(categories[:, 0], categories[:, 1], 4).tolist(),
    }


def froc(outcomes: list[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """False positives a scan, and lesion sensitivity, as the cut falls from 1 to 0.01."""
    cuts = np.linspace(1, 0.01, 100)[:, None]
    found, false = (
        np.concatenate([getattr(outcome, name) for outcome in outcomes]) for name in ("found_at", "false_at")
    )
    return np.sum(false >= cuts, axis=1) / len(outcomes), np.sum(found >= cuts, axis=1) / max(len(found), 1)
