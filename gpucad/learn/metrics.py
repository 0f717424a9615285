"""Measures of agreement, and their confidence intervals."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import betaincinv, gammaincinv

BOOTSTRAP_DRAWS = 1000
Figures = dict[str, float]
Interval = tuple[float, float]
TAILS = np.array([0.025, 0.975])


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


def exact_share(part: float, whole: float) -> Interval:
    """Clopper and Pearson's 95% interval.

    >>> np.round(exact_share(29, 29), 3).tolist()
    [0.881, 1.0]
    """
    low, high = betaincinv([part, part + 1], [whole - part + 1, whole - part], TAILS).tolist()
    return low if part else 0.0, high if part < whole else 1.0


def exact_rate(events: float, units: float) -> Interval:
    """Garwood's 95% interval for a Poisson rate.

    >>> np.round(exact_rate(0, 10), 3).tolist()
    [0.0, 0.369]
    """
    low, high = (gammaincinv([events, events + 1], TAILS) / units).tolist()
    return low if events else 0.0, high


def with_intervals(
    measure: Callable[[np.ndarray], Figures], groups: np.ndarray, exact: Mapping[str, Interval] | None = None
) -> dict[str, dict[str, float | None]]:
    """`measure` of all rows, with 95% intervals from resampling whole groups.

    An `exact` interval takes its counts as independent, and resampling sees no error that has not happened. So a figure
    that has both gets the span of the two. None stands for what is undefined, or never varies under resampling.
    """
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    picks = np.random.default_rng(0).integers(len(members), size=(BOOTSTRAP_DRAWS, len(members)))
    draws = [measure(np.concatenate([members[i] for i in pick])) for pick in picks]
    out: dict[str, dict[str, float | None]] = {}
    for name, value in measure(np.arange(len(groups))).items():
        values = [draw[name] for draw in draws if np.isfinite(draw[name])]
        ends = np.quantile(values, TAILS).tolist() if values and len(members) > 1 else []
        ends.extend((exact or {}).get(name, ()) if np.isfinite(value) else ())
        low, high = (min(ends), max(ends)) if ends and max(ends) - min(ends) > 1e-12 else (None, None)
        out[name] = {"value": value if np.isfinite(value) else None, "low": low, "high": high}
    return out
