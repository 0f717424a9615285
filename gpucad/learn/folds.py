"""Leaving out whole patients: to validate a model, to calibrate it, and to choose its parameters."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from gpucad.errors import RefusedError

MIN_PER_CLASS = 3
"""The fewest rows of each class that anything is trained on."""
CALIBRATION_FOLDS = 3
"""Each costs one more training, and Platt's sigmoid has only two parameters to fit."""


class OfPatient(Protocol):
    @property
    def patient(self) -> str: ...


Case = TypeVar("Case", bound=OfPatient)
Model = TypeVar("Model")
Outcome = TypeVar("Outcome")


def has_both_classes(y: np.ndarray) -> bool:
    return bool(np.bincount(y, minlength=2).min() >= MIN_PER_CLASS)


def group_folds(groups: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """A fold for each row. A group stays whole, and groups are dealt out in order of their share of positives."""
    _, group = np.unique(groups, return_inverse=True)
    order = np.argsort(-np.bincount(group, y), kind="stable")
    return (np.argsort(order) % count)[group]


def trainable_folds(
    patient: np.ndarray, y: np.ndarray, count: int, trained_on: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Folds of whole patients, unless leaving one out would starve a class among the rows `trained_on`.

    Then the rows of each class are dealt out in turn.
    """
    fold = group_folds(patient, y, count)
    if all(has_both_classes(y[trained_on][fold[trained_on] != k]) for k in range(count)):
        return fold
    return np.argsort(np.argsort(y, kind="stable")) % count


def cross_validate(
    cases: Sequence[Case],
    positives: Sequence[int],
    folds: int,
    train: Callable[[list[Case]], Model],
    compare: Callable[[Case, Model], Outcome],
) -> list[Outcome]:
    """Each case's outcome under a model trained without its patient. Folds share out the cases' `positives` evenly."""
    patients = np.array([case.patient for case in cases])
    if folds > len(set(patients)):
        raise RefusedError(f"there are {len(set(patients))} patients, too few for {folds} folds. Ask for fewer.")
    fold = group_folds(patients, np.array(positives), folds)
    models = [train([case for case, own in zip(cases, fold, strict=True) if own != k]) for k in range(folds)]
    return [compare(case, models[k]) for case, k in zip(cases, fold, strict=True)]
