"""Writing the files of a calcium evaluation."""

from pathlib import Path
from typing import Any

import numpy as np

from gpucad.calcium.training.evaluation import Outcome, froc, summarise
from gpucad.io.dataset import Dataset
from gpucad.io.output import OutputFolder, csv_text, json_text
from gpucad.io.ownership import Kind
from gpucad.report import plots

FORMAT_VERSION = 1


def write_evaluation(
    dataset: Dataset[Any], outcomes: list[Outcome], folder: Path, provenance: dict[str, Any]
) -> dict[str, Any]:
    summary = {
        "format_version": FORMAT_VERSION,
        **summarise(outcomes),
        "unreviewed": [entry.id for entry in dataset.unreviewed],
        "provenance": provenance,
    }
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
        "evaluation.json": json_text(summary),
    }
    OutputFolder(folder, Kind.evaluation).write(files)
    return summary
