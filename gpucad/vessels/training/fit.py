"""Training the vessel model's cost-sensitive SVMs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

import gpucad
from gpucad.backends import Backend
from gpucad.choices import FeatureSet, Kernel
from gpucad.errors import RefusedError
from gpucad.learn import folds
from gpucad.learn.calibration import fit_sigmoid
from gpucad.learn.classifiers import Classifier, Column, Scaler, Svm, TwoStage
from gpucad.learn.detector import Detector
from gpucad.learn.features import Features
from gpucad.learn.folds import CALIBRATION_FOLDS, MIN_PER_CLASS, has_both_classes, trainable_folds
from gpucad.learn.search import at_most, balanced_error_rate, search_svm
from gpucad.learn.strategies import FLOOR, thinned
from gpucad.vessels.findings.finding import KINDS
from gpucad.vessels.measure.profiles import MUALLA_FEATURES
from gpucad.vessels.model import VesselModel
from gpucad.vessels.training.cases import UNSURE, Case
from gpucad.vessels.training.evaluation import Outcome, compare

MAX_ROWS = 9000
POSITIVE_COSTS = (1.0, 3.0)
MISS_COST = {"stenosis": 3.0, "throat": 20.0, "aneurysm": 14.0, "fusiform": 1.5}
"""A miss costs this many false alarms, so a finding is reported from odds of one to this."""
GATE = "depth_high_less", 0.1
"""A section that is not even this much narrower than both its sides is never put to the SVM."""


@dataclass(frozen=True)
class Samples:
    features: Features
    y: np.ndarray
    patient: np.ndarray

    @classmethod
    def of(cls, tables: Sequence[Features], targets: Sequence[np.ndarray], patients: Sequence[str]) -> "Samples":
        target = np.concatenate(targets)
        sure = target != UNSURE
        values = np.vstack([table.values for table in tables])[sure]
        return cls(
            Features(tables[0].names, values), target[sure] == 1, np.repeat(patients, list(map(len, targets)))[sure]
        )


def section_samples(cases: Sequence[Case]) -> Samples:
    return Samples.of(
        [case.evidence.sections for case in cases],
        [case.section_targets() for case in cases],
        [case.patient for case in cases],
    )


def throat_samples(cases: Sequence[Case]) -> Samples:
    return Samples.of(
        [case.throats.features for case in cases],
        [case.throat_targets() for case in cases],
        [case.patient for case in cases],
    )


def sac_samples(cases: Sequence[Case]) -> Samples:
    return Samples.of(
        [case.evidence.sacs.features for case in cases],
        [case.sac_targets() for case in cases],
        [case.patient for case in cases],
    )


def cuts_of(detectors: Iterable[str]) -> dict[str, float]:
    return {name: 1 / (1 + MISS_COST[name]) for name in detectors if name in MISS_COST}


def train_detector(
    samples: Samples,
    backend: Backend,
    *,
    names: Sequence[str] | None = None,
    linear: bool = False,
    gated: bool = False,
    positive_weight: float = 1.0,
) -> Detector:
    """Search, fit and calibrate an SVM. `positive_weight` multiplies the odds, where positives are rarer in life."""
    names = tuple(names or samples.features.names)
    x, y, patient = samples.features.select(names), samples.y, samples.patient
    if gated:
        passed = x[:, names.index(GATE[0])] >= GATE[1]
        for side in map(np.flatnonzero, (y, ~y)):
            passed[at_most(side, 30, np.random.default_rng(0))] = True
        x, y, patient = x[passed], y[passed], patient[passed]
    scaler = Scaler.of(x[thinned(Scaler.of(x).apply(x), y, MAX_ROWS, backend)])
    x = scaler.apply(x)
    rows = np.union1d(
        thinned(x, y, MAX_ROWS, backend), at_most(np.flatnonzero(y), MAX_ROWS // 3, np.random.default_rng(0))
    )
    best = search_svm(
        x[rows], y[rows], patient[rows], backend, linear=linear, positive_costs=POSITIVE_COSTS, loss=balanced_error_rate
    )

    fold = trainable_folds(patient, y, CALIBRATION_FOLDS, rows)
    *tests, machine = backend.learner.map(
        lambda k: Svm.fit(x[rows[fold[rows] != k]], y[rows[fold[rows] != k]], backend, **best),
        range(CALIBRATION_FOLDS + 1),
    )
    score = np.zeros(len(y))
    for k, test in enumerate(tests):
        score[fold == k] = test.score(x[fold == k], backend)
    classifier: Classifier = replace(scaler, inner=machine)
    if gated:
        classifier = TwoStage(Column(names.index(GATE[0])), GATE[1], classifier, FLOOR)
    return Detector(names, classifier, fit_sigmoid(score, y, np.where(y, positive_weight, 1.0)))


def train_model(
    cases: Sequence[Case], kernel: Kernel, feature_set: FeatureSet, base: VesselModel, backend: Backend
) -> VesselModel:
    """New detectors for the kinds that the marks show, stenosis or aneurysm. The others stay as in `base`."""
    is_paper, linear = feature_set == FeatureSet.paper, kernel == Kernel.linear
    sections, trained, kept = section_samples(cases), {}, dict(base.detectors)
    if has_both_classes(sections.y):
        names = MUALLA_FEATURES if is_paper else None
        trained["stenosis"] = train_detector(sections, backend, names=names, linear=linear, gated=not is_paper)
        # Where there is no detector of whole lesions, the sections decide.
        kept.pop("throat", None)
        if not is_paper and has_both_classes((throats := throat_samples(cases)).y):
            trained["throat"] = train_detector(throats, backend, linear=linear)
    if has_both_classes((sacs := sac_samples(cases)).y):
        trained["aneurysm"] = train_detector(sacs, backend, linear=linear)
    if not trained:
        raise RefusedError(
            f"the marks give one class only. Training needs {MIN_PER_CLASS} sections in marked stenoses, or "
            f"{MIN_PER_CLASS} "
            "marked aneurysms, beside healthy vessel. Mark more."
        )
    provenance = {
        "version": gpucad.__version__,
        "trained": [name for name in trained if name in KINDS],
        "kernel": kernel,
        "features": feature_set,
        "backend": backend.name,
        "trees": len(cases),
    }
    return VesselModel(kept | trained, provenance, cuts=base.cuts | cuts_of(trained))


def cross_validate(
    cases: Sequence[Case], count: int, kernel: Kernel, feature_set: FeatureSet, base: VesselModel, backend: Backend
) -> list[Outcome]:
    return folds.cross_validate(
        cases,
        [len(case.marks) for case in cases],
        count,
        lambda rest: train_model(rest, kernel, feature_set, base, backend),
        lambda case, model: compare(case, model, backend),
    )
