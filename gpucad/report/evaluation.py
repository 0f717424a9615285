"""Writing an evaluation's files."""

from pathlib import Path
from typing import Any

from gpucad.io.output import OutputFolder, json_text
from gpucad.io.ownership import Kind
from gpucad.report.results import Files

FORMAT_VERSION = 1


def write_evaluation(folder: Path, figures: dict[str, Any], files: Files, provenance: dict[str, Any]) -> None:
    summary = {"format_version": FORMAT_VERSION, **figures, "provenance": provenance}
    OutputFolder(folder, Kind.evaluation).write({**files, "evaluation.json": json_text(summary)})
