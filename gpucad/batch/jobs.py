"""One scan's work, as a worker does it, and the small record that comes back."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.batch.discovery import Study, printable
from gpucad.errors import RefusedError, naming
from gpucad.io import scans_in
from gpucad.io.dicom import read_sources
from gpucad.io.dicom.files import Source
from gpucad.io.fingerprint import stamp
from gpucad.io.marks import Mark
from gpucad.io.meshes import is_mesh_file, read_mesh
from gpucad.io.output import set_aside_result
from gpucad.scan import Scan

COMMON = ("id", "path", "study_uid", "series_uid", "status", "reason", "flags")
MEASURED = {
    "calcium": (
        "agatston",
        "volume_mm3",
        "mass_mg",
        "risk_category",
        "cac_drs",
        "LM",
        "LAD",
        "LCX",
        "RCA",
        "aorta_agatston",
        "corrected",
    ),
    "vessels": (
        "length_mm",
        "branches",
        "stenosis",
        "occlusion",
        "aneurysm",
        "long_narrowing",
        "long_widening",
        "max_percent_stenosis",
    ),
}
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

    def unmeasured(self, status: str, reason: str, **more: Any) -> Record:
        study = self.study
        return {
            "row": {
                "id": study.id,
                "path": printable(study.path),
                "study_uid": study.study_uid,
                "status": status,
                "reason": printable(reason),
                **more,
            }
        }


def load_model(settings: Settings) -> Any:
    return _model(settings.pipeline, settings.model, settings.model and stamp(settings.model))


@cache
def _model(pipeline: str, path: Path | None, version: str | None) -> Any:
    """`version` keeps a worker that outlives a run from using a file that has since changed."""
    if pipeline == "calcium":
        from gpucad.calcium.model import CalciumModel, shipped_model

        return CalciumModel.load(path) if path else shipped_model()
    from gpucad.vessels import model

    return model.VesselModel.load(path) if path else model.shipped_model()


def _calcium(scans: Any, job: Job, shared: dict[str, Any]) -> tuple[Any, Any, Record]:
    from gpucad.calcium.pipeline import score_calcium
    from gpucad.report.calcium import write_calcium

    result = score_calcium(scans, marks=job.marks, **shared)
    row = {name: getattr(result, name) for name in MEASURED["calcium"][:5]} | {
        name: totals.agatston for name, totals in result.arteries.items()
    }
    row |= {
        "aorta_agatston": result.totals("aorta").agatston if job.marks is None else None,
        "corrected": "no" if job.marks is None else "yes",
    }
    found, lesion = result.detail.survey, result.detail.lesion_of_voxel
    order = np.argsort(-found.candidates.hu, kind="stable")
    values, first = np.unique(lesion[order], return_index=True)
    features = found.features and {
        "names": found.features.names,
        "values": found.features.values[found.candidates.part[order[first[values >= 0]]]],
    }
    lesions = [{name: value for name, value in vars(each).items() if name != "marks_mm"} for each in result.lesions]
    return result, write_calcium, {"row": row, "lesions": lesions, "features": features}


def _vessels(scans: Any, job: Job, shared: dict[str, Any]) -> tuple[Any, Any, Record]:
    from gpucad.report.vessels import write_vessels
    from gpucad.vessels.findings.detect import KINDS
    from gpucad.vessels.pipeline import analyze_vessels

    result = analyze_vessels(scans, **shared)
    grades = [finding.figures["percent_stenosis"] for finding in result.findings if finding.kind == "stenosis"]
    row = {
        "length_mm": result.length_mm,
        "branches": len(result.branches),
        "max_percent_stenosis": max(grades, default=None),
    }
    row |= {kind: sum(finding.kind == kind for finding in result.findings) for kind in KINDS}
    sections = result.detail.survey.sections
    features = {"names": sections.names, "values": sections.values[[finding.section for finding in result.findings]]}
    return (
        result,
        write_vessels,
        {"row": row, "lesions": [finding.to_json() for finding in result.findings], "features": features},
    )


def run_job(job: Job) -> Record:
    study, settings, tried = job.study, job.settings, []
    path, series = Path(study.path), study.series or settings.series

    def noting(scans: Iterable[Scan]) -> Iterator[Scan]:
        for scan in scans:
            tried.append(
                {
                    "study_uid": scan.info.study_uid,
                    "series_uid": scan.info.series_uid,
                    "series_choice": scan.info.series_choice,
                }
            )
            yield scan

    model = load_model(settings)
    try:
        with naming(study.path):
            if study.sources and study.sources != (
                Source(study.path),
            ):  # An archive that could not be listed is read whole.
                scans: Any = noting(read_sources(list(study.sources), study.path, series, settings.pipeline))
            elif settings.pipeline == "vessels" and is_mesh_file(path):
                scans = read_mesh(path)
            else:
                scans = noting(scans_in(path, series=series, purpose=settings.pipeline))
            measure = _calcium if settings.pipeline == "calcium" else _vessels
            result, write, record = measure(
                scans, job, {"backend": settings.backend, "model": model, **settings.options}
            )
    except RefusedError as refusal:
        set_aside_result(settings.out / job.folder)
        return job.unmeasured("refused", str(refusal).removeprefix(f"{study.path}: "), **next(iter(tried), {}))

    # A scan that needs a look gets its report unasked, and one that has had a report keeps it up to date.
    has_report = result.needs_review or (settings.out / job.folder / "report.html").exists()
    outputs = {*settings.outputs, *["report"] * has_report} - (set() if result.detail.scan.info.frames else {"dicom"})
    try:
        if outputs:
            write(result, settings.out / job.folder, outputs, study.id)
    except RefusedError as error:
        return job.unmeasured("failed", str(error))
    status, reason = (
        "review" if result.needs_review else "ok",
        " ".join(flag.message for flag in result.flags if flag.review),
    )
    identity = {name: result.provenance[name] for name in ("study_uid", "series_uid", "series_choice")}
    record["row"] |= job.unmeasured(
        status,
        reason,
        flags=";".join(flag.code for flag in result.flags),
        outputs=job.folder if outputs else None,
        **identity,
    )["row"]
    if record["features"]:
        record["features"]["values"] = record["features"]["values"].astype(np.float64).round(5).tolist()
    return record | {"provenance": result.provenance | {"backend": result.backend}, "has_report": "report" in outputs}
