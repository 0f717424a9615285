"""One scan's work, as a worker does it, and the small record that comes back."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.batch.discovery import Study, printable
from gpucad.batch.pipelines import pipeline_named
from gpucad.errors import RefusedError, naming
from gpucad.io import Input, inputs_of
from gpucad.io.fingerprint import stamp
from gpucad.io.marks import Mark
from gpucad.io.output import OutputFolder
from gpucad.io.ownership import Kind
from gpucad.results import Result

COMMON = ("id", "path", "study_uid", "series_uid", "status", "reason", "flags")
TRAILING = ("series_choice", "outputs")
Record = dict[str, Any]
"""`row` for results.csv; and for a scan that was measured, its `lesions`, their `features`, and its `provenance`."""


@dataclass(frozen=True)
class Settings:
    pipeline: str
    out: Path
    backend: str = "auto"
    model: Path | None = None
    outputs: tuple[str, ...] = ()
    series: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Further keywords of `score_calcium` or `analyze_vessels`."""


@dataclass(frozen=True)
class Job:
    study: Study
    settings: Settings
    marks: list[Mark] | None
    key: str

    @property
    def folder(self) -> str:
        """Its outputs' place in the batch's folder: readable, safe on any file system, and unique."""
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", self.study.id)[-60:]
        return f"scans/{name}-{hashlib.sha256(self.study.id.encode()).hexdigest()[:10]}"

    def row(self, status: str, reason: str, **more: Any) -> dict[str, Any]:
        study = self.study
        where = {"id": study.id, "path": printable(study.path), "study_uid": study.study_uid}
        return where | {"status": status, "reason": printable(reason), **more}


def load_model(settings: Settings) -> Any:
    return _model(settings.pipeline, settings.model, settings.model and stamp(settings.model))


@cache
def _model(pipeline: str, path: Path | None, version: str | None) -> Any:
    """`version` keeps a worker that outlives a run from using a file that has since changed."""
    return pipeline_named(pipeline).load_model(path)


def _identity(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: facts[name] for name in ("study_uid", "series_uid", "series_choice")}


def _write_outputs(result: Result, job: Job) -> set[str]:
    """A scan that needs a look gets its report unasked, and one that has had a report keeps it up to date."""
    folder, outputs = job.settings.out / job.folder, set(job.settings.outputs)
    if result.needs_review or (folder / "report.html").exists():
        outputs.add("report")
    if not result.scan.info.frames:
        outputs.discard("dicom")
    if outputs:
        pipeline_named(job.settings.pipeline).write(result, folder, outputs, job.study.id)
    return outputs


def _record(result: Result, job: Job, outputs: set[str]) -> Record:
    table = result.tabulated()
    row = job.row(
        "review" if result.needs_review else "ok",
        " ".join(flag.message for flag in result.flags if flag.review),
        flags=";".join(flag.code for flag in result.flags),
        outputs=job.folder if outputs else None,
        **_identity(result.provenance),
    )
    features = None
    if table.features is not None:
        features = {"names": table.feature_names, "values": table.features.astype(np.float64).round(5).tolist()}
    return {
        "row": table.figures | row,
        "lesions": table.lesions,
        "features": features,
        "provenance": result.provenance | {"backend": result.backend},
        "has_report": "report" in outputs,
    }


def run_job(job: Job) -> Record:
    study, settings = job.study, job.settings
    first_series: dict[str, Any] = {}

    def inputs() -> Iterator[Input]:
        for one in inputs_of(study.path, settings.pipeline, study.series or settings.series, study.sources):
            first_series.update(first_series or _identity(vars(one.info)))
            yield one

    options = {"backend": settings.backend, "model": load_model(settings), **settings.options}
    if job.marks is not None:
        options["marks"] = job.marks
    try:
        with naming(study.path):
            result = pipeline_named(settings.pipeline).analyze(inputs(), **options)
    except RefusedError as refusal:
        OutputFolder(settings.out / job.folder, Kind.result).set_aside()
        return {"row": job.row("refused", str(refusal).removeprefix(f"{study.path}: "), **first_series)}
    try:
        return _record(result, job, _write_outputs(result, job))
    except RefusedError as error:
        return {"row": job.row("failed", str(error))}
