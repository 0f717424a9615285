"""One scan's work, as a worker does it, and the small record that comes back."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.batch.discovery import Study
from gpucad.batch.pipelines import pipeline_named
from gpucad.batch.records import Correction, Record, flagged, not_applied
from gpucad.errors import AccessError, IncompleteError, RefusedError, naming
from gpucad.io import Input
from gpucad.io.fingerprint import stamp
from gpucad.io.mark_choice import MarkChoice
from gpucad.io.marks import MarkSet
from gpucad.io.output import OutputFolder
from gpucad.io.ownership import LEDGER, Kind, checksum
from gpucad.results import Result
from gpucad.text import printable

COMMON = ("id", "path", "study_uid", "series_uid", "status", "reason", "flags")
TRAILING = ("series_choice", "outputs")


@dataclass(frozen=True)
class Settings:
    pipeline: str
    out: Path
    backend: str = "auto"
    model: Path | None = None
    outputs: tuple[str, ...] | None = None
    """None for those that the cohort already has."""
    series: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Further keywords of `score_calcium` or `analyze_vessels`."""


@dataclass(frozen=True)
class Job:
    study: Study
    settings: Settings
    corrections: tuple[Correction, ...] = ()
    """One is applied only if the study holds the scan that it was made on."""

    @property
    def series(self) -> str | None:
        """The one that the user asked for."""
        return self.study.series or self.settings.series

    def inputs(self, series: str | None = None) -> Iterator[Input]:
        return self.study.inputs(self.settings.pipeline, self.series or series)

    def row(self, status: str, reason: str, **more: Any) -> dict[str, Any]:
        study = self.study
        where = {"id": study.id, "path": printable(study.path), "study_uid": study.study_uid}
        return where | {"status": status, "reason": printable(reason), **more}


def outputs_folder(scan_id: str) -> str:
    """A scan's place in the batch's folder: readable, safe on any file system, and unique."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", scan_id)[-60:]
    return f"scans/{name}-{hashlib.sha256(scan_id.encode()).hexdigest()[:10]}"


def load_model(settings: Settings) -> Any:
    return _model(settings.pipeline, settings.model, settings.model and stamp(settings.model))


@cache
def _model(pipeline: str, path: Path | None, version: str | None) -> Any:
    """`version` keeps a worker that outlives a run from using a file that has since changed."""
    return pipeline_named(pipeline).load_model(path)


def _series_of(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: facts[name] for name in ("study_uid", "series_uid", "series_choice")}


def _identity_of(one: Input, job: Job) -> str:
    try:
        return pipeline_named(job.settings.pipeline).identify(one)
    except RefusedError:
        return ""


def _series_among(identities: Collection[str], job: Job, series: str | None = None) -> tuple[Input, str] | None:
    with suppress(RefusedError):
        for one in job.inputs(series):
            if (identity := _identity_of(one, job)) in identities:
                return one, identity
    return None


def _reviewed_series(job: Job) -> tuple[Input, Correction] | None:
    """It is among those that would be tried, unless better series have since put it out of reach."""
    sought = {each.marks.identity: each for each in job.corrections if each.marks.identity}
    series_uids = [] if job.series else [each.series_uid for each in sought.values() if each.series_uid]
    for series in (None, *series_uids) if sought else ():
        if found := _series_among(sought, job, series):
            one, identity = found
            return one, sought[identity]
    return None


def _write_outputs(result: Result, job: Job, is_reviewed: bool) -> tuple[Result, set[str]]:
    """A scan that needs a look, or has had one, gets its report unasked, and a report is kept up to date."""
    folder, outputs = job.settings.out / outputs_folder(job.study.id), set(job.settings.outputs or ())
    if result.needs_review or is_reviewed or (folder / "report.html").exists():
        outputs.add("report")
    if not result.scan.info.frames:
        outputs.discard("dicom")
    try:
        if outputs:
            pipeline_named(job.settings.pipeline).write(result, folder, outputs, job.study.id)
        elif folder.is_dir():
            OutputFolder(folder, Kind.result).discard()
    except IncompleteError as error:
        return error.result, outputs
    return result, outputs


def _record(result: Result, job: Job, outputs: set[str]) -> Record:
    table = result.tabulated()
    row = job.row(
        "review" if result.needs_review else "ok",
        " ".join(flag.message for flag in result.flags if flag.review or flag.code.endswith("_not_written")),
        flags=";".join(flag.code for flag in result.flags),
        outputs=outputs_folder(job.study.id) if outputs else None,
        **_series_of(result.provenance),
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
        "ledger": checksum(job.settings.out / row["outputs"] / LEDGER) if outputs else None,
    }


class _Watched:
    """A study's inputs, noting the first that is refused and the one in hand."""

    def __init__(self, inputs: Iterable[Input], job: Job) -> None:
        self._inputs, self._job = inputs, job
        self.refused_series: dict[str, Any] = {}
        self.refused_identity = ""
        self.in_hand: Input | None = None

    def __iter__(self) -> Iterator[Input]:
        for one in self._inputs:
            self.in_hand = one
            yield one  # The next is asked for only if this one is refused.
            if not self.refused_series:
                self.refused_series = _series_of(vars(one.info))
                self.refused_identity = _identity_of(one, self._job)


def _measure(
    job: Job, inputs: Iterable[Input], marks: MarkSet | None, *, is_trial: bool = False, is_reviewed: bool = False
) -> Record:
    settings, watched = job.settings, _Watched(inputs, job)
    options = {"backend": settings.backend, "model": load_model(settings), **settings.options}
    if marks:
        options |= {"marks": MarkChoice((marks,)), "keep_aorta": True}
    try:
        with naming(job.study.path):
            result = pipeline_named(settings.pipeline).analyze(watched, **options)
    except RefusedError as refusal:
        status = "failed" if isinstance(refusal, AccessError) else "refused"
        reason = str(refusal).removeprefix(f"{job.study.source}: ").removeprefix(f"{job.study.path}: ")
        return {"row": job.row(status, reason, **watched.refused_series), "identity": watched.refused_identity}
    assert watched.in_hand
    known = {"identity": result.provenance.get("scan_identity") or _identity_of(watched.in_hand, job)}
    try:
        result, outputs = (result, set()) if is_trial else _write_outputs(result, job, is_reviewed)
    except RefusedError as error:
        return known | {"row": job.row("failed", str(error))}
    return known | _record(result, job, outputs)


def run_job(job: Job) -> Record:
    if not (reviewed := _reviewed_series(job)):
        return _measure(job, job.inputs(), None) | {"sought": [each.marks.identity for each in job.corrections]}
    scan, correction = reviewed
    record = _measure(job, [scan], correction.marks, is_reviewed=True)
    if record["row"]["status"] == "refused":  # The same voxels, exported again in another frame.
        record = flagged(_measure(job, [scan], None, is_reviewed=True), not_applied(record["row"]["reason"]))
    return record | {"correction": correction.digest}


def try_correction(job: Job) -> Record:
    """The record that the job's one correction would give, or its refusal. Nothing is written."""
    (correction,), reviewed = job.corrections, _reviewed_series(job)
    return _measure(job, reviewed[:1] if reviewed else job.inputs(), correction.marks, is_trial=True)


def identity_among(asked: tuple[Job, Collection[str]]) -> str:
    """Which of these identities one of a study's series has, if any. It reads them, and measures nothing."""
    job, identities = asked
    found = _series_among(identities, job)
    return found[1] if found else ""
