"""Fitting the shipped calcium model, and one more for each fold that leaves its patients out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from gpucad import Rule
from gpucad.backends import HOST
from gpucad.calcium import ranges
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.lesions.classify import judge
from gpucad.calcium.model import NAMES, CalciumModel, Namer, conditions
from gpucad.calcium.training.cases import AORTA, BONE, CLASSES, UNSURE, Case
from gpucad.calcium.training.evaluation import scored, true_scores
from gpucad.calcium.training.fit import Samples, provenance
from gpucad.calcium.volume.quality import Quality
from gpucad.choices import FeatureSet, Strategy
from gpucad.geometry import spans
from gpucad.learn.adapt import AT_ONCE, precision_of
from gpucad.learn.calibration import fit_sigmoid
from gpucad.learn.classifiers import Networks, Scaler
from gpucad.learn.detector import Detector
from gpucad.learn.trees import NetworksAndTrees, Trees
from training.cases import load_cases
from training.patients import FOLDS
from training.processes import in_processes

PILOT: dict[str, Any] = {"hidden": (32, 16), "members": 1, "steps": 2400, "decay": 0.03, "blur": 0.2}
DETECTOR: dict[str, Any] = {"hidden": (96, 48), "members": 5, "steps": 6000, "decay": 0.1, "blur": 0.25}
NAMER: dict[str, Any] = {"hidden": (64, 32), "members": 3, "steps": 6000, "decay": 0.06, "blur": 0.25}
TREES = 250
PLAIN_SCORE = -14.0
"""A negative that scores under this changes no sigmoid."""
PILOT_KEPT, EASY_BELOW, EASY_KEPT = 0.15, -3.0, 0.02
"""Most parts are plainly noise or bone. A pilot learns from the first share of those, and of the ones that it scores so
low, the last share is trained on.
"""
NAME_OF_CLASS = np.array([NAMES.index(name if name in NAMES else "rejected") for name in CLASSES])

HEALTHY_ODDS = 5.0
"""About one simulated scan in eight has no coronary calcium. Four people in ten are taken to have none."""
CUT = 0.75
"""A false lesion can turn a score of 0 into disease, and is taken to cost as much as three that go into the range."""
RANGE_FLOOR = 10.0
"""An error counts against the total plus this, so that small totals get good ranges too."""


def _hard_rows(x: np.ndarray, kind: np.ndarray, rows: np.ndarray) -> np.ndarray:
    rng, is_calcium = np.random.default_rng(0), kind[rows] < BONE
    some = rows[is_calcium | (rng.random(len(rows)) < PILOT_KEPT)]
    scaler = Scaler.of(x[some])
    pilot = replace(scaler, inner=Networks.fit(scaler.apply(x[some]), kind[some] < BONE, **PILOT))
    score = np.concatenate([pilot.score(x[rows[part]], HOST) for part in spans(len(rows), AT_ONCE)])
    return np.asarray(rows[is_calcium | (score > EASY_BELOW) | (rng.random(len(rows)) < EASY_KEPT)])


def _classifiers(table: Path, kind: np.ndarray, rows: np.ndarray) -> tuple[Scaler, Scaler, np.ndarray]:
    """The detector's and the namer's, and the rows that they learnt from."""
    every = np.load(table, mmap_mode="r")
    rows = _hard_rows(every, kind, rows)
    scaler, kind = Scaler.of(every[rows]), kind[rows]
    x, is_named = scaler.apply(every[rows]), kind != CLASSES.index("coronary")
    return (
        replace(
            scaler, inner=NetworksAndTrees(Networks.fit(x, kind < AORTA, **DETECTOR), Trees.fit(x, kind < AORTA, TREES))
        ),
        replace(scaler, inner=Networks.fit(x[is_named], NAME_OF_CLASS[kind[is_named]], **NAMER)),
        rows,
    )


class Total(NamedTuple):
    """A case's total and its objects, beside the total of a standard scan."""

    agatston: float
    scores: np.ndarray
    probability: np.ndarray
    true_agatston: float
    quality: Quality


def total_of(case: Case, model: CalciumModel) -> Total | None:
    """None where the truth is not known. A scan that shows no flaw is its own standard, however it was made."""
    reference, is_standard = case.reference, not ranges.flaws(case.quality)[1:].any()
    true = float(true_scores(reference, case.grid, HOST).sum()) if is_standard else reference.standard_agatston
    if true is None:
        return None
    # What is left out of the truth is left out of the total.
    is_unsure = np.append((reference.kind == UNSURE) & (is_standard | ~reference.simulated), False)
    lesions = judge(case.candidates, case.features, model, HOST)
    _, scores = scored(case, lesions, is_unsure[reference.lesion_at(case.candidates.index)], HOST)
    return Total(float(scores[lesions.coronary].sum()), scores, lesions.probability, true, case.quality)


def _widening(terms: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Weights, none negative, under whose sum all but a tail of the excesses lie: quantile regression."""
    count, over = len(excess), sparse.eye_array(len(excess))
    costs = np.concatenate([np.zeros(terms.shape[1]), np.full(count, 1 - ranges.TAIL), np.full(count, ranges.TAIL)])
    return np.asarray(linprog(costs, A_eq=sparse.hstack([terms, over, -over]), b_eq=excess).x[: terms.shape[1]])


def fit_ranges(totals: Sequence[Total]) -> ranges.Ranges:
    """From totals that a model gave without having seen their patients. No flaw of a scan may narrow its range."""
    bounds = np.array([ranges.doubt(total.scores, total.probability) for total in totals])
    terms = np.array([ranges.terms(pair, total.quality) for pair, total in zip(bounds, totals, strict=True)])
    truth, weights = np.array([total.true_agatston for total in totals]), []
    for end, outwards in enumerate((-1, 1)):
        scale = RANGE_FLOOR + bounds[:, end]
        weights.append(
            outwards * _widening(terms[:, end] / scale[:, None], outwards * (truth - bounds[:, end]) / scale)
        )
    return ranges.Ranges(np.array(weights))


def with_ranges(models: list[CalciumModel], cases: Sequence[Case], fold_of: dict[str, int]) -> list[CalciumModel]:
    totals = [(fold_of[case.patient], total_of(case, models[fold_of[case.patient]])) for case in cases]
    return [
        replace(model, ranges=fit_ranges([total for fold, total in totals if total and fold != k]))
        for k, model in enumerate(models)
    ]


def fit_models(work: Path, fold_of: dict[str, int]) -> list[CalciumModel]:
    """A model for each fold, and last the shipped one. Each is calibrated on other folds' patients, as left out."""
    cases = load_cases(work, "train") + load_cases(work, "real")
    samples = Samples.of(cases)
    (names, x), fold = samples.columns(FeatureSet.ours), np.vectorize(fold_of.get)(samples.patient)
    np.save(table := work / "features.npy", x)
    trained = in_processes(_classifiers, [(table, samples.kind, np.flatnonzero(fold != k)) for k in range(FOLDS + 1)])
    table.unlink()
    score = np.zeros(len(x))
    for k in range(FOLDS):
        rows = np.flatnonzero(fold == k)
        score[rows] = np.concatenate([trained[k][0].score(x[rows[some]], HOST) for some in spans(len(rows), AT_ONCE)])

    # Each case was made with an atlas that left its patient out. They all stand in for the one that is shipped.
    trained_with, models = conditions(Atlas.load(work / f"anatomy-{FOLDS}.h5"), Rule()), []
    for k, (classifier, namer, rows) in enumerate(trained):
        own = (fold != k) & ((score > PLAIN_SCORE) | samples.coronary)
        detector = Detector(names, classifier, fit_sigmoid(score[own], samples.coronary[own]))
        record = provenance(samples.where(rows), Strategy.network, FeatureSet.ours, HOST)
        precision = precision_of(detector, x[rows], samples.coronary[rows])
        models.append(
            CalciumModel(detector, Namer(names, namer), trained_with, record, None, precision, HEALTHY_ODDS, CUT)
        )

    return with_ranges(models, cases, fold_of)
