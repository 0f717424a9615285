"""Scoring one scan, from file to result."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import gpucad
from gpucad.backends import Backend, get_backend
from gpucad.calcium.anatomy.atlas import Atlas, shipped_atlas
from gpucad.calcium.flags import flags_of
from gpucad.calcium.lesions import judge
from gpucad.calcium.listing import list_lesions
from gpucad.calcium.model import CalciumModel, shipped_model
from gpucad.calcium.result import CalciumResult, Detail
from gpucad.calcium.scoring import Rule
from gpucad.calcium.survey import survey
from gpucad.io import first_accepted, read_scan, scans_in
from gpucad.io.marks import Mark, marks_for_scan
from gpucad.results import Seconds
from gpucad.scan import Scan

PathLike = str | os.PathLike[str]


def score_calcium(
    scan: Scan | PathLike | Iterable[Scan],
    *,
    backend: str | Backend = "auto",
    marks: PathLike | Sequence[Mark] | None = None,
    model: PathLike | CalciumModel | None = None,
    heart_mask: Scan | PathLike | None = None,
    aorta_mask: Scan | PathLike | None = None,
    rule: Rule | None = None,
    series: str | None = None,
    atlas: Atlas | None = None,
) -> CalciumResult:
    """Find and score the coronary calcium in a non-contrast CT.

    With `marks`, the marked objects alone are scored and no heart is needed. Masks replace our outlines of the heart
    and aorta. Raises `RefusedError`, with the cause, for a scan that cannot be scored.
    """
    device = get_backend(backend)
    is_path = isinstance(scan, str | os.PathLike)
    if isinstance(marks, str | os.PathLike):
        marks = marks_for_scan(Path(marks), Path(scan if is_path else scan.info.source))  # type: ignore[arg-type, union-attr]
    heart, aorta = (
        read_scan(mask) if isinstance(mask, str | os.PathLike) else mask for mask in (heart_mask, aorta_mask)
    )
    classifier = CalciumModel.load(Path(model)) if isinstance(model, str | os.PathLike) else model or shipped_model()
    shapes, asked, started = atlas or shipped_atlas(), rule or Rule(), time.perf_counter()

    def score(one: Scan) -> CalciumResult:
        read = time.perf_counter()
        used = replace(asked, mass_factor=asked.mass_factor or one.info.mass_factor)
        found = survey(one, device, shapes, used, marks, heart, aorta)
        judged = judge(found.candidates, found.features, classifier, device) if found.features else None
        lesions, lesion_of_voxel = list_lesions(found, judged, used, device, marked=marks is not None)
        flags = flags_of(one, found, lesions, marked=marks is not None)
        provenance = {
            "version": gpucad.__version__,
            "model_sha256": classifier.sha256,
            "anatomy_model_sha256": shapes.sha256,
            "study_uid": one.info.study_uid,
            "series_uid": one.info.series_uid,
            "series_choice": one.info.series_choice,
            "scoring_rule": used.describe(),
            "slice_handling": found.slabs.handling(),
            "marks": None if marks is None else len(marks),
            "given_masks": [name for name, mask in (("heart", heart), ("aorta", aorta)) if mask],
        }
        seconds = Seconds(read - started, time.perf_counter() - read)
        detail = Detail(one, found, lesion_of_voxel, device)
        return CalciumResult(lesions, used.mass_factor, flags, device.name, seconds, provenance, detail)

    if isinstance(scan, str | os.PathLike):
        return first_accepted(scans_in(scan, series=series), score)
    return first_accepted([scan] if isinstance(scan, Scan) else scan, score)
