"""The figures and files of a calcium evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucad.calcium.training.cases import Case
from gpucad.calcium.training.evaluation import Outcome, froc, summarise
from gpucad.io.output import csv_text
from gpucad.report import plots
from gpucad.report.results import Files


def evaluation_report(cases: Sequence[Case], outcomes: list[Outcome]) -> tuple[dict[str, Any], Files]:
    """The figures, and the plots and table."""
    rows = [
        (
            o.id,
            o.true_agatston,
            o.agatston,
            len(o.found_at),
            int(np.sum(o.found_at >= 0.5)),
            int(np.sum(o.false_at >= 0.5)),
        )
        for o in outcomes
    ]
    scores = np.array([row[1:3] for row in rows], float)
    files: dict[str, bytes | str] = {
        "froc.png": plots.sensitivity_curve(*froc(outcomes), "False positives a scan"),
        "bland-altman.png": plots.bland_altman(scores[:, 0], scores[:, 1], "Agatston score"),
        "scans.csv": csv_text(("id", "reference_agatston", "agatston", "lesions", "found", "false_positives"), rows),
    }
    return summarise(outcomes), files
