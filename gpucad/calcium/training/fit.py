"""Training a calcium model on cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

import gpucad
from gpucad.backends import Backend
from gpucad.calcium.anatomy.atlas import shipped_atlas
from gpucad.calcium.features.table import ISGUM_COUNT
from gpucad.calcium.model import CalciumModel, conditions
from gpucad.calcium.scoring import Rule
from gpucad.calcium.training.cases import AORTA, UNSURE, Case
from gpucad.calcium.training.evaluation import Outcome, compare
from gpucad.choices import FeatureSet, Strategy
from gpucad.errors import RefusedError
from gpucad.learn import folds, strategies
from gpucad.learn.adapt import adapted
from gpucad.learn.calibration import fit_sigmoid
from gpucad.learn.detector import Detector
from gpucad.learn.features import Features
from gpucad.learn.folds import CALIBRATION_FOLDS, MIN_PER_CLASS, has_both_classes, trainable_folds

# They say where the scanner's field of view lay, and nothing that holds for another scanner.
UNSTEADY = ("image_x", "image_y", "image_z")
SITE_WEIGHT = 10.0
"""A user's scan counts as so many of the shipped model's, which are rescans of a few patients."""


@dataclass(frozen=True)
class Samples:
    """Every part of some cases that the reference is sure of."""

    names: tuple[str, ...]
    x: np.ndarray
    kind: np.ndarray
    patient: np.ndarray

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Samples":
        kinds = [case.targets() for case in cases]
        x = np.vstack([case.features.values[kind != UNSURE] for case, kind in zip(cases, kinds, strict=True)])
        patient = np.repeat([case.patient for case in cases], [np.sum(kind != UNSURE) for kind in kinds])
        return cls(cases[0].features.names, x, np.concatenate([kind[kind != UNSURE] for kind in kinds]), patient)

    @property
    def coronary(self) -> np.ndarray:
        return self.kind < AORTA

    def where(self, rows: np.ndarray) -> "Samples":
        return Samples(self.names, self.x[rows], self.kind[rows], self.patient[rows])

    def columns(self, feature_set: FeatureSet) -> tuple[tuple[str, ...], np.ndarray]:
        kept = (
            range(ISGUM_COUNT)
            if feature_set == FeatureSet.paper
            else [i for i, name in enumerate(self.names) if name not in UNSTEADY]
        )
        return tuple(self.names[i] for i in kept), self.x[:, list(kept)]


def train_detector(samples: Samples, strategy: Strategy, feature_set: FeatureSet, backend: Backend) -> Detector:
    """Not yet calibrated."""
    names, x = samples.columns(feature_set)
    return Detector(names, strategies.train(strategy, x, samples.coronary, samples.patient, backend))


def calibrate(samples: Samples, strategy: Strategy, feature_set: FeatureSet, backend: Backend) -> tuple[float, float]:
    """Platt's sigmoid, from the scores of patients that were left out of training."""
    fold = trainable_folds(samples.patient, samples.coronary, CALIBRATION_FOLDS)
    score, x = np.zeros(len(fold)), samples.columns(feature_set)[1]
    for k in np.unique(fold):
        without = train_detector(samples.where(fold != k), strategy, feature_set, backend)
        score[fold == k] = without.classifier.score(x[fold == k], backend)
    return fit_sigmoid(score, samples.coronary)


def provenance(samples: Samples, strategy: Strategy, feature_set: FeatureSet, backend: Backend) -> dict[str, object]:
    return {
        "version": gpucad.__version__,
        "strategy": strategy,
        "features": feature_set,
        "backend": backend.name,
        "patients": len(np.unique(samples.patient)),
        "candidates": len(samples.kind),
        "coronary": int(samples.coronary.sum()),
    }


def train_model(
    cases: Sequence[Case], strategy: Strategy, feature_set: FeatureSet, base: CalciumModel, backend: Backend
) -> CalciumModel:
    """A new detector. Names and ranges are still those of `base`, since few references could teach them."""
    check_classes(cases)
    samples = Samples.of(cases)
    detector = train_detector(samples, strategy, feature_set, backend)
    sigmoid = calibrate(samples, strategy, feature_set, backend)
    record = provenance(samples, strategy, feature_set, backend)
    trained_with = conditions(shipped_atlas(), Rule())
    return CalciumModel(replace(detector, sigmoid=sigmoid), base.namer, trained_with, record, base.ranges)


def adapt_model(cases: Sequence[Case], base: CalciumModel, backend: Backend) -> CalciumModel:
    """`base`, with what the cases add to it. They may be of one class."""
    assert base.precision is not None
    samples = Samples.of(cases)
    x = Features(samples.names, samples.x).select(base.detector.feature_names)
    detector, precision = adapted(base.detector, base.precision, x, samples.coronary, SITE_WEIGHT)
    record = provenance(samples, Strategy.network, FeatureSet.ours, backend) | {"added_to_sha256": base.sha256}
    return replace(base, detector=detector, precision=precision, provenance=record, sha256="")


def check_classes(cases: Sequence[Case]) -> None:
    """Refuse cases of one class only, with each one's count."""
    if not has_both_classes(Samples.of(cases).coronary):
        counts = [(case.id, Samples.of([case]).coronary) for case in cases[:30]]
        rows = "".join(f"\n  {name}: {kind.sum()} coronary, {np.sum(~kind)} other" for name, kind in counts)
        raise RefusedError(
            f"the references give one class only, and training needs {MIN_PER_CLASS} objects of each. Add scans "
            f"of the other.{rows}"
        )


def cross_validate(
    cases: Sequence[Case], count: int, train: Callable[[list[Case]], CalciumModel], backend: Backend
) -> list[Outcome]:
    positives = [Samples.of([case]).coronary.sum() for case in cases]
    return folds.cross_validate(cases, positives, count, train, lambda case, model: compare(case, model, backend))
