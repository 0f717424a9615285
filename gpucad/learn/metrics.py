"""Measures of agreement, and their confidence intervals."""

from collections.abc import Callable

import numpy as np

BOOTSTRAP_DRAWS = 1000
Figures = dict[str, float]


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")


def confusion(truth: np.ndarray, said: np.ndarray, classes: int) -> np.ndarray:
    """Counts with a row for each true class."""
    return np.bincount(truth * classes + said, minlength=classes * classes).reshape(classes, classes)


def weighted_kappa(table: np.ndarray) -> float:
    """Cohen's kappa with linear weights."""
    apart = np.abs(np.subtract.outer(*[np.arange(len(table))] * 2))
    by_chance = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return 1 - ratio(np.sum(apart * table), np.sum(apart * by_chance))


def icc(a: np.ndarray, b: np.ndarray) -> float:
    """Intraclass correlation for the absolute agreement of single measurements: ICC(2,1) of Shrout and Fleiss."""
    n = len(a)
    if n < 2:
        return float("nan")
    subjects, error, raters = np.var(a + b, ddof=1) / 2, np.var(a - b, ddof=1) / 2, n * np.mean(a - b) ** 2 / 2
    return ratio(subjects - error, subjects + error + 2 * (raters - error) / n)


def with_intervals(measure: Callable[[np.ndarray], Figures], groups: np.ndarray) -> dict[str, dict[str, float | None]]:
    """`measure` of all rows, with 95% intervals from resampling whole groups.

    None stands for a figure that is undefined.
    """
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    picks = np.random.default_rng(0).integers(len(members), size=(BOOTSTRAP_DRAWS, len(members)))
    draws = [measure(np.concatenate([members[i] for i in pick])) for pick in picks]
    out: dict[str, dict[str, float | None]] = {}
    for name, value in measure(np.arange(len(groups))).items():
        values = [draw[name] for draw in draws if np.isfinite(draw[name])]
        low, high = np.percentile(values, [2.5, 97.5]).tolist() if values and len(members) > 1 else (None, None)
        out[name] = {"value": value if np.isfinite(value) else None, "low": low, "high": high}
    return out
