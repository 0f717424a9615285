"""The figures and files of a vessel evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucad.io.output import csv_text
from gpucad.learn.classifiers import Scaler
from gpucad.learn.sammon import sammon
from gpucad.learn.search import at_most
from gpucad.report import plots
from gpucad.report.results import Files
from gpucad.vessels.training.cases import Case
from gpucad.vessels.training.evaluation import EVALUATED, Outcome, summarise
from gpucad.vessels.training.fit import section_samples

SAMMON_POINTS = 300


def _share_from(cuts: np.ndarray, values: np.ndarray, whole: float) -> np.ndarray:
    return (len(values) - np.searchsorted(np.sort(values), cuts)) / max(whole, 1)


def _sammon_plot(cases: Sequence[Case]) -> bytes:
    samples, rng = section_samples(cases), np.random.default_rng(0)
    healthy, stenotic = (at_most(np.flatnonzero(samples.y == side), SAMMON_POINTS, rng) for side in (False, True))
    x = samples.features.values[np.concatenate([healthy, stenotic])]
    points = sammon(Scaler.of(x).apply(x)) if len(x) > 2 else np.zeros((len(x), 2))
    return plots.scatter(
        {"healthy": points[: len(healthy)], "stenotic": points[len(healthy) :]},
        "Sammon map of the sections' features",
        "",
    )


def evaluation_report(cases: Sequence[Case], outcomes: list[Outcome]) -> tuple[dict[str, Any], Files]:
    """The figures, and the plots and table."""
    truth, probability = (
        np.concatenate([getattr(outcome, name) for outcome in outcomes]) for name in ("stenotic", "probability")
    )
    cuts = 1 / (1 + np.exp(np.linspace(-12, 40, 400)))
    roc = (_share_from(cuts, probability[side], side.sum()) for side in (~truth, truth))
    files: dict[str, bytes | str] = {
        "roc.png": plots.sensitivity_curve(next(roc), next(roc), "Share of healthy sections called stenotic"),
        "sammon.png": _sammon_plot(cases),
    }
    for kind in EVALUATED:
        found, false = (
            np.concatenate([getattr(outcome, name)[kind] for outcome in outcomes]) for name in ("found_at", "false_at")
        )
        cuts = np.linspace(1, 0.01, 100)
        files[f"froc-{kind}.png"] = plots.sensitivity_curve(
            _share_from(cuts, false, len(outcomes)),
            _share_from(cuts, found, len(found)),
            f"False alarms a tree: {kind}",
        )
    rows = [(o.id, kind, len(o.found_at[kind]), o.found[kind], o.false[kind]) for o in outcomes for kind in EVALUATED]
    files["trees.csv"] = csv_text(("id", "kind", "marks", "found", "false_alarms"), rows)
    return summarise(outcomes), files
