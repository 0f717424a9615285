"""Scoring one scan, from file to result."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import gpucad
from gpucad.backends import Backend, get_backend
from gpucad.calcium import checks
from gpucad.calcium.anatomy import Anatomy, find_anatomy
from gpucad.calcium.anatomy.atlas import Atlas, shipped_atlas
from gpucad.calcium.anatomy.pyramid import Pyramid
from gpucad.calcium.anatomy.surface import Surface
from gpucad.calcium.candidates.components import find_objects
from gpucad.calcium.candidates.parts import find_candidates
from gpucad.calcium.features.table import describe
from gpucad.calcium.flags import flags_of
from gpucad.calcium.lesions.classify import judge
from gpucad.calcium.lesions.from_marks import locate_marks, missed
from gpucad.calcium.lesions.select import list_lesions
from gpucad.calcium.model import CalciumModel, load_model
from gpucad.calcium.result import CalciumResult, Detail, Survey
from gpucad.calcium.scoring import Rule
from gpucad.calcium.volume.search_box import Region
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.errors import RefusedError
from gpucad.geometry import sphere_directions
from gpucad.io import PathLike, first_accepted, inputs_of, read_scan
from gpucad.io.marks import Mark, marks_for_scan
from gpucad.results import Seconds
from gpucad.scan import Scan

HEART_CONTEXT_MM, AORTA_CONTEXT_MM, MARK_CONTEXT_MM = 22.0, 14.0, 60.0


def _box(points: np.ndarray, margin_mm: float) -> np.ndarray:
    return np.array([points.min(axis=0) - margin_mm, points.max(axis=0) + margin_mm])


def _searched_box(anatomy: Anatomy | None, marks: np.ndarray) -> np.ndarray:
    if anatomy is None:
        return _box(marks, MARK_CONTEXT_MM)
    box = _box(np.vstack([_box(anatomy.heart.box, HEART_CONTEXT_MM), _box(anatomy.aorta.box, AORTA_CONTEXT_MM)]), 0)
    # Marks inside the box leave it as it is, so that they select from the same candidates as a run without them.
    outside = marks[np.any((marks < box[0] - 3) | (marks > box[1] + 3), axis=1)]
    return _box(np.vstack([box, outside - MARK_CONTEXT_MM, outside + MARK_CONTEXT_MM]), 0)


def survey(
    scan: Scan,
    backend: Backend,
    atlas: Atlas,
    rule: Rule,
    marks: Sequence[Mark] | None = None,
    heart_mask: Scan | None = None,
    aorta_mask: Scan | None = None,
) -> Survey:
    checks.check_units(scan, backend, is_chest=marks is None)
    slabs = to_slabs(scan, backend)
    heart, aorta = (Surface.of_mask(mask, slabs.origin_lps) if mask else None for mask in (heart_mask, aorta_mask))
    pyramid = Pyramid.of(slabs, backend)
    for name, given in (("heart", heart), ("aorta", aorta)):
        if given and pyramid.share_seen(given.points) < 0.25:
            raise RefusedError(f"the {name} mask lies mostly outside the scan. Check that it belongs to this scan.")
    found = find_anatomy(pyramid, atlas, heart, aorta)
    fault = None if heart and found.likeness > checks.MIN_LIKENESS / 2 else checks.heart_fault(found)
    if found.likeness > checks.MIN_LIKENESS and not (fault and marks):
        checks.check_blank_slices(scan, found.heart.box + slabs.origin_lps, backend)
    if fault and not marks:
        raise RefusedError(fault)
    anatomy = None if fault else found
    points = np.array([mark.point_mm for mark in marks or ()]).reshape(-1, 3) - slabs.origin_lps
    box = _searched_box(anatomy, points)
    if anatomy:
        checks.check_blood(anatomy)
    checks.check_slices(scan, (anatomy.heart.box if anatomy else box) + slabs.origin_lps)

    region = Region(slabs, box, backend)
    around_marks = points[:, None] + 15 * sphere_directions(400)
    noise = region.noise_at(checks.interior(anatomy) if anatomy else around_marks.reshape(-1, 3))
    objects = find_objects(region, noise, rule)
    hits = locate_marks(marks or (), objects, region)
    if hits and all(hit.object < 0 for hit in hits):  # They are another scan's, or in another frame.
        raise missed(hits[0])
    marked = np.array([hit.object for hit in hits if hit.object >= 0], int)
    candidates, statistics = find_candidates(objects, region, anatomy, marked)
    features = describe(candidates, statistics, region, anatomy, noise) if anatomy else None
    return Survey(slabs, anatomy, noise, candidates, features, hits)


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
    classifier = load_model(model)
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

    return first_accepted(inputs_of(scan, "calcium", series), score)
