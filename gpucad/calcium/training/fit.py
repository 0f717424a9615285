"""Training a calcium model on cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import gpucad
from gpucad.backends import Backend
from gpucad.calcium.features.table import PAPER_COUNT
from gpucad.calcium.model import NAMES, CalciumModel
from gpucad.calcium.training.cases import AORTA, CLASSES, UNSURE, Case
from gpucad.calcium.training.evaluation import Outcome, compare
from gpucad.errors import RefusedError
from gpucad.learn import strategies
from gpucad.learn.classifiers import Networks, Scaler, fit_sigmoid
from gpucad.learn.search import at_most, group_folds

DEFAULT_STRATEGY = "network"
FEATURE_SETS = ("ours", "paper")
# They say where the scanner's field of view lay, and nothing that holds for another scanner.
UNSTEADY = ("image_x", "image_y", "image_z")
MIN_PER_CLASS, CALIBRATION_FOLDS = 3, 3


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

    def columns(self, feature_set: str) -> tuple[tuple[str, ...], np.ndarray]:
        kept = (
            range(PAPER_COUNT)
            if feature_set == "paper"
            else [i for i, name in enumerate(self.names) if name not in UNSTEADY]
        )
        return tuple(self.names[i] for i in kept), self.x[:, list(kept)]


def has_both_classes(samples: Samples) -> bool:
    return bool(np.bincount(samples.coronary, minlength=2).min() >= MIN_PER_CLASS)


def train_namer(samples: Samples) -> tuple[tuple[str, ...], Scaler]:
    """Networks that say which artery a part lies in, or whether it is the aorta's."""
    name = np.array([NAMES.index(kind) if kind in NAMES else len(NAMES) - 1 for kind in CLASSES])[samples.kind]
    rng, known = np.random.default_rng(0), samples.kind != CLASSES.index("coronary")
    rows = np.concatenate(
        [at_most(np.flatnonzero(known & (name == value)), 25_000, rng) for value in range(len(NAMES))]
    )
    names, x = samples.where(rows).columns("ours")
    scaler = Scaler.of(x)
    networks = Networks.fit(scaler.apply(x), name[rows], hidden=(48, 24), members=3, steps=3000, decay=0.03, blur=0.25)
    return names, replace(scaler, inner=networks)


def train_detector(
    samples: Samples, strategy: str, feature_set: str, backend: Backend
) -> tuple[tuple[str, ...], Scaler]:
    names, x = samples.columns(feature_set)
    return names, strategies.train(strategy, x, samples.coronary, samples.patient, backend)


def calibrate(samples: Samples, strategy: str, feature_set: str, backend: Backend) -> tuple[float, float]:
    """Platt's sigmoid, from the scores of patients that were left out of training."""
    fold = group_folds(samples.patient, samples.coronary, CALIBRATION_FOLDS)
    if not all(np.any(fold == k) and has_both_classes(samples.where(fold != k)) for k in range(CALIBRATION_FOLDS)):
        fold = np.argsort(np.argsort(samples.coronary, kind="stable")) % CALIBRATION_FOLDS  # Too few patients.
    score, x = np.zeros(len(fold)), samples.columns(feature_set)[1]
    for k in range(CALIBRATION_FOLDS):
        rest = fold != k
        score[~rest] = strategies.train(
            strategy, x[rest], samples.coronary[rest], samples.patient[rest], backend
        ).score(x[~rest], backend)
    return fit_sigmoid(score, samples.coronary)


def provenance(samples: Samples, strategy: str, feature_set: str, backend: Backend) -> dict[str, object]:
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
    cases: Sequence[Case], strategy: str, feature_set: str, base: CalciumModel, backend: Backend
) -> CalciumModel:
    """A new detector. Arteries are still named by `base`, since few references name enough of each."""
    check_classes(cases)
    samples = Samples.of(cases)
    names, detector = train_detector(samples, strategy, feature_set, backend)
    sigmoid = calibrate(samples, strategy, feature_set, backend)
    record = provenance(samples, strategy, feature_set, backend)
    return CalciumModel(names, detector, sigmoid, base.namer_feature_names, base.namer, record)


def check_classes(cases: Sequence[Case]) -> None:
    """Refuse cases of one class only, with each one's count."""
    if not has_both_classes(Samples.of(cases)):
        counts = [(case.id, Samples.of([case]).coronary) for case in cases[:30]]
        rows = "".join(f"\n  {name}: {kind.sum()} coronary, {np.sum(~kind)} other" for name, kind in counts)
        raise RefusedError(
            f"the references give one class only, and training needs {MIN_PER_CLASS} objects of each. Add scans "
            f"of the other.{rows}"
        )


def cross_validate(
    cases: Sequence[Case], folds: int, strategy: str, feature_set: str, base: CalciumModel, backend: Backend
) -> list[Outcome]:
    """Each case's outcome under a model trained without its patient."""
    patients = np.array([case.patient for case in cases])
    if folds > len(set(patients)):
        raise RefusedError(f"there are {len(set(patients))} patients, too few for {folds} folds. Ask for fewer.")
    fold = group_folds(patients, np.array([Samples.of([case]).coronary.sum() for case in cases]), folds)
    models = [
        train_model([c for c, f in zip(cases, fold, strict=True) if f != k], strategy, feature_set, base, backend)
        for k in range(folds)
    ]
    return [compare(case, models[k], backend) for case, k in zip(cases, fold, strict=True)]
