"""The figures and files of a calcium evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucad.calcium.training.cases import Case
from gpucad.calcium.training.evaluation import Outcome
from gpucad.calcium.training.figures import froc, summarise
from gpucad.io.output import csv_text
from gpucad.report import plots
from gpucad.report.results import Files

SCANS = ("id", "reference_agatston", "agatston", "lesions", "found", "false_positives", "agatston_low", "agatston_high")
ERRORS = ("id", "error", "label", "x_mm", "y_mm", "z_mm", "agatston", "probability")


def evaluation_report(cases: Sequence[Case], outcomes: list[Outcome]) -> tuple[dict[str, Any], Files]:
    """The figures, and the plots and tables."""

    def row(one: Outcome) -> tuple[Any, ...]:
        counts = len(one.found), int(one.found.sum()), one.false
        return one.id, one.true_agatston, one.agatston, *counts, *one.agatston_range

    errors = [
        (one.id, error.error, error.label, *error.point_mm, float(error.agatston), round(float(error.probability), 4))
        for one in outcomes
        for error in one.errors
    ]
    true, said = np.array([(one.true_agatston, one.agatston) for one in outcomes]).T
    files: dict[str, bytes | str] = {
        "froc.png": plots.sensitivity_curve(*froc(outcomes), "False positives a scan"),
        "bland-altman.png": plots.bland_altman(true, said, "Agatston score"),
        "scans.csv": csv_text(SCANS, map(row, outcomes)),
        "errors.csv": csv_text(ERRORS, errors),
    }
    return summarise(outcomes), files
