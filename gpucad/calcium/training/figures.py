"""The figures of many scans' outcomes."""

from typing import Any

import numpy as np

from gpucad.calcium.scoring import ARTERIES, risk_category
from gpucad.calcium.training.evaluation import Outcome
from gpucad.learn.metrics import Figures, confusion, exact_rate, exact_share, icc, ratio, weighted_kappa, with_intervals

SHARES = {
    "lesion_sensitivity": ("found", "lesions"),
    "lesion_precision": ("found", "detections"),
    "category_accuracy": ("category_right", "scans"),
    "category_with_zero_accuracy": ("category_with_zero_right", "scans"),
    "zero_specificity": ("zero_right", "zero"),
    "calcium_sensitivity": ("calcified_right", "calcified"),
    "range_holds_reference": ("in_range", "scans"),
    **{f"{artery}_sensitivity": (f"{artery}_found", artery) for artery in ARTERIES},
    **{f"{artery}_named_right": (f"{artery}_named", f"{artery}_found") for artery in ARTERIES},
}
"""Each is one count's share of another."""


def category_with_zero(agatston: float) -> int:
    return risk_category(agatston) * (agatston > 0)


def _counts(outcome: Outcome) -> dict[str, float]:
    found, false = outcome.found, outcome.false
    true, said, (low, high) = outcome.true_agatston, outcome.agatston, outcome.agatston_range
    counts = {
        "scans": 1,
        "lesions": len(found),
        "found": found.sum(),
        "false": false,
        "detections": found.sum() + false,
        "true_mm3": outcome.true_mm3.sum(),
        "found_mm3": outcome.found_mm3.sum(),
        "false_mm3": outcome.false_mm3,
        "category_right": risk_category(true) == risk_category(said),
        "category_with_zero_right": category_with_zero(true) == category_with_zero(said),
        "zero": true == 0,
        "zero_right": true == said == 0,
        "calcified": true > 0,
        "calcified_right": true > 0 and said > 0,
        "in_range": low - 1e-6 <= true <= high + 1e-6,
    }
    for kind, artery in enumerate(ARTERIES):
        mine = outcome.true_kind == kind
        counts |= {
            artery: mine.sum(),
            f"{artery}_found": found[mine].sum(),
            f"{artery}_named": (found & outcome.named_right)[mine].sum(),
        }
    return {name: float(value) for name, value in counts.items()}


def _table(categories: np.ndarray, count: int) -> np.ndarray:
    return confusion(categories[:, 0], categories[:, 1], count)


def _exact(n: dict[str, float]) -> dict[str, tuple[float, float]]:
    # F1 rises with the share found of all that were found, missed or false.
    low, high = (2 * share / (1 + share) for share in exact_share(n["found"], n["lesions"] + n["false"]))
    others = {"lesion_f1": (low, high), "false_positives_per_scan": exact_rate(n["false"], n["scans"])}
    return {name: exact_share(n[part], n[whole]) for name, (part, whole) in SHARES.items()} | others


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
    """The figures with 95% intervals, the counts behind them, and the tables of categories."""
    rows = [_counts(outcome) for outcome in outcomes]
    table = np.array([list(row.values()) for row in rows])
    scores = np.array([[outcome.true_agatston, outcome.agatston] for outcome in outcomes])
    of_five = np.vectorize(category_with_zero)(scores)
    of_four = of_five.clip(1) - 1

    def measure(scans: np.ndarray) -> Figures:
        n = dict(zip(rows[0], table[scans].sum(axis=0), strict=True))
        shares = {name: ratio(n[part], n[whole]) for name, (part, whole) in SHARES.items()}
        return {
            **{name: shares.pop(name) for name in ("lesion_sensitivity", "lesion_precision")},
            "lesion_f1": ratio(2 * n["found"], n["lesions"] + n["detections"]),
            "false_positives_per_scan": ratio(n["false"], len(scans)),
            "volume_sensitivity": ratio(n["found_mm3"], n["true_mm3"]),
            "volume_precision": ratio(n["found_mm3"], n["found_mm3"] + n["false_mm3"]),
            "volume_f1": ratio(2 * n["found_mm3"], n["true_mm3"] + n["found_mm3"] + n["false_mm3"]),
            "agatston_icc": icc(scores[scans, 0], scores[scans, 1]),
            "category_kappa": weighted_kappa(_table(of_four[scans], 4)),
            "category_with_zero_kappa": weighted_kappa(_table(of_five[scans], 5)),
            **shares,
        }

    patients = np.array([outcome.patient for outcome in outcomes])
    totals = dict(zip(rows[0], table.sum(axis=0).tolist(), strict=True))
    return {
        "counts": {
            "scans": len(outcomes),
            "patients": len(set(patients)),
            **{name: int(totals[name]) for name in ("lesions", "found", "false")},
        },
        "figures": with_intervals(measure, patients, _exact(totals)),
        "category_table": _table(of_four, 4).tolist(),
        "category_table_with_zero": _table(of_five, 5).tolist(),
    }


def froc(outcomes: list[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """False positives a scan, and lesion sensitivity, as the cut falls from 1 to 0.01."""
    cuts = np.linspace(1, 0.01, 100)[:, None]
    found, false = (
        np.concatenate([getattr(outcome, name) for outcome in outcomes]) for name in ("found_at", "false_at")
    )
    return np.sum(false >= cuts, axis=1) / len(outcomes), np.sum(found >= cuts, axis=1) / max(len(found), 1)
