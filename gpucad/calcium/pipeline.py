"""Scoring one scan, from file to result. `survey` and `_score` read top to bottom as the stages."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import gpucad
from gpucad.backends import Backend, get_backend, one_blas_thread
from gpucad.calcium import checks
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.atlas import Atlas, shipped_atlas
from gpucad.calcium.candidates.components import find_objects
from gpucad.calcium.candidates.parts import find_parts
from gpucad.calcium.candidates.zone import Zone
from gpucad.calcium.features.table import describe
from gpucad.calcium.flags import flags_of, of_model, of_range
from gpucad.calcium.lesions import fit
from gpucad.calcium.lesions.classify import judge
from gpucad.calcium.lesions.from_marks import locate_marks, missed
from gpucad.calcium.lesions.select import list_lesions
from gpucad.calcium.model import CalciumModel, conditions, load_model
from gpucad.calcium.outline import outline
from gpucad.calcium.result import CalciumResult, Detail, Survey
from gpucad.calcium.scoring import CORONARY, Rule
from gpucad.calcium.volume.identity import identity_of
from gpucad.calcium.volume.quality import quality_of
from gpucad.calcium.volume.search_box import SearchBox
from gpucad.calcium.volume.slabs import resident, to_slabs
from gpucad.geometry import sphere_directions
from gpucad.io import PathLike, first_accepted, inputs_of, read_scan
from gpucad.io.mark_choice import MarkChoice
from gpucad.io.marks import Mark
from gpucad.results import Seconds, fallback_flags
from gpucad.scan import Scan

HEART_CONTEXT_MM, AORTA_CONTEXT_MM = 22.0, 14.0
"""Searched beyond the outlines: room for a candidate there, and for the features to see round it."""
MARK_CONTEXT_MM = 60.0
"""Searched round a mark that has no anatomy to go by: more than any lesion's length."""
MARK_SLACK_MM = 3.0
"""A mark this near the box leaves it as it is, and so selects from the same candidates as a run without marks."""
MARK_NOISE_OFFSETS_MM = 15 * sphere_directions(400)
"""With no heart, noise is measured here round each mark."""


def _around(points: np.ndarray, margin_mm: np.ndarray | float) -> np.ndarray:
    return np.array([(points - margin_mm).min(axis=0), (points + margin_mm).max(axis=0)])


def _searched(anatomy: Anatomy | None, marks: np.ndarray) -> np.ndarray:
    """The two corners of the box to search."""
    if anatomy is None:
        return _around(marks, MARK_CONTEXT_MM)
    margins = np.array([[HEART_CONTEXT_MM]] * 2 + [[AORTA_CONTEXT_MM]] * 2)
    box = _around(np.concatenate([anatomy.heart.box, anatomy.aorta.box]), margins)
    if not len(marks):
        return box
    outside = marks[np.any((marks < box[0] - MARK_SLACK_MM) | (marks > box[1] + MARK_SLACK_MM), axis=1)]
    return _around(np.vstack([box, outside - MARK_CONTEXT_MM, outside + MARK_CONTEXT_MM]), 0)


def survey(
    scan: Scan,
    backend: Backend,
    atlas: Atlas,
    rule: Rule,
    choice: MarkChoice | None = None,
    masks: Sequence[Scan | None] = (None, None),
) -> Survey:
    """All that is measured before any lesion is judged. Scoring and training both start here.

    The scan goes to the backend once. Only small tables come back.
    """
    # 1. Volume
    volume = resident(scan, backend)
    identity = identity_of(volume, backend)
    given = choice.settled(identity) if choice else None
    if given:
        fit.check_rule(given, rule)
    marks = given.marks if given else ()
    checks.check_units(scan, volume, backend, is_chest=given is None)
    slabs = to_slabs(scan, backend, volume)

    # 2. Anatomy
    anatomy = outline(volume, slabs, atlas, masks, backend, is_marked=bool(marks))
    del volume  # The largest array of all.
    points = np.array([mark.point_mm for mark in marks]).reshape(-1, 3) - slabs.origin_lps
    corners = _searched(anatomy, points)
    checks.check_slices(scan, (anatomy.heart.box if anatomy else corners) + slabs.origin_lps)

    # 3. Candidates
    box = SearchBox(slabs, corners, backend)
    noise = box.noise_at(anatomy.chambers if anatomy else (points[:, None] + MARK_NOISE_OFFSETS_MM).reshape(-1, 3))
    if not given:
        checks.check_noise(noise)
    quality = quality_of(box, noise)
    objects = find_objects(box, noise, rule)
    hits = locate_marks(marks, objects, box)
    if hits and all(hit.object < 0 for hit in hits):  # They are another scan's, or in another frame.
        raise missed(hits[0])
    marked = np.array([hit.object for hit in hits if hit.object >= 0], int)
    parts = find_parts(objects, box, Zone(anatomy, box) if anatomy else None, marked)

    # 4. Features
    features = describe(parts, box, anatomy, quality) if anatomy else None
    return Survey(slabs, anatomy, quality, parts.candidates(box), features, hits, identity, given)


@dataclass(frozen=True)
class _Request:
    """What `score_calcium` was asked for, with every file read."""

    model: CalciumModel
    atlas: Atlas
    rule: Rule
    marks: MarkChoice | None
    masks: tuple[Scan | None, ...]
    keep_aorta: bool
    started: float


def _score(scan: Scan, asked: _Request, backend: Backend) -> CalciumResult:
    read, is_marked = time.perf_counter(), asked.marks is not None
    rule = replace(asked.rule, mass_factor=asked.rule.mass_factor or scan.info.mass_factor)
    found = survey(scan, backend, asked.atlas, rule, asked.marks, asked.masks)

    # 5. Lesions
    judged = judge(found.candidates, found.features, asked.model, backend) if found.features else None
    fit.check_fit(found, judged, rule, backend)
    lesions, lesion_of_voxel = list_lesions(found, judged, rule, backend, marked=is_marked, with_aorta=asked.keep_aorta)

    # 6. The range, and the flags
    assert asked.model.ranges
    total = sum((lesion.agatston for lesion in lesions if lesion.label in CORONARY), 0.0)
    scores, probability = np.reshape([(lesion.agatston, lesion.probability) for lesion in lesions], (-1, 2)).T
    if is_marked:
        probability = np.array([lesion.label in CORONARY for lesion in lesions], float)
    bounds = asked.model.ranges.of(scores, probability, total, found.quality)
    flags = [
        *(() if is_marked else of_range(total, *bounds)),
        *flags_of(scan, found, lesions, marked=is_marked),
        *(() if is_marked else of_model(asked.model.trained_with, conditions(asked.atlas, rule))),
        *fallback_flags(backend.fallback),
    ]
    provenance = {
        "version": gpucad.__version__,
        "model_sha256": asked.model.sha256,
        "anatomy_model_sha256": asked.atlas.sha256,
        "scan_identity": found.identity,
        "study_uid": scan.info.study_uid,
        "series_uid": scan.info.series_uid,
        "series_choice": scan.info.series_choice,
        "scoring_rule": rule.describe(),
        "slice_handling": found.slabs.handling(),
        "marks": found.marks and len(found.marks.marks),
        "given_masks": [name for name, mask in zip(("heart", "aorta"), asked.masks, strict=True) if mask],
    }
    seconds = Seconds(read - asked.started, time.perf_counter() - read)
    detail = Detail(scan, found, lesion_of_voxel, backend, tuple(mask.info.source for mask in asked.masks if mask))
    return CalciumResult(lesions, bounds, rule.mass_factor, flags, backend.name, seconds, provenance, detail)


def _mark_choice(
    marks: PathLike | Sequence[Mark] | MarkChoice | None, scan: object, scan_id: str | None
) -> MarkChoice | None:
    if isinstance(marks, str | os.PathLike):
        source = scan if isinstance(scan, str | os.PathLike) else scan.info.source if isinstance(scan, Scan) else "scan"
        return MarkChoice.in_file(Path(marks), Path(source), scan_id)
    return marks if marks is None or isinstance(marks, MarkChoice) else MarkChoice.of(marks)


def score_calcium(
    scan: Scan | PathLike | Iterable[Scan],
    *,
    backend: str | Backend = "auto",
    marks: PathLike | Sequence[Mark] | MarkChoice | None = None,
    scan_id: str | None = None,
    keep_aorta: bool = False,
    model: PathLike | CalciumModel | None = None,
    heart_mask: Scan | PathLike | None = None,
    aorta_mask: Scan | PathLike | None = None,
    rule: Rule | None = None,
    series: str | None = None,
    atlas: Atlas | None = None,
) -> CalciumResult:
    """Find and score the coronary calcium in a non-contrast CT.

    Args:
        scan: A `Scan`, or a path that `read_scan` takes. Of several `Scan`s, the first that is not refused is scored.
        backend: "cpu", "cuda", or "auto", which takes a GPU that works and otherwise the CPU.
        marks: `Mark`s, or the path of a marks file. The marked objects alone are then scored, and no heart is needed.
        scan_id: The scan's name in the marks file's `scan` column, where that is not its file name.
        keep_aorta: With marks, also list what the model finds in the aorta and valves, and no mark speaks of.
        model: The path of a model made by `gpucad calcium train`. By default the shipped one.
        heart_mask: A `Scan` or path, on any grid in the scan's frame, whose non-zero voxels replace our outline.
        aorta_mask: The same for the aorta.
        rule: The threshold, least area and mass factor. By default `Rule()`.
        series: The UID, number or description of a DICOM series. By default the best that can be scored.
        atlas: Another shape model of the anatomy, for validating one. By default the shipped one.

    Raises:
        RefusedError: With the cause, for a scan that cannot be scored.
        BackendError: If "cuda" was asked for, and there is no GPU or it fails.

    >>> from gpucad.simulate.chest import simulate_chest
    >>> healthy, _ = simulate_chest(3, (46, 200, 200), field_mm=210, diseased=False)
    >>> score_calcium(healthy).cac_drs
    'A0'
    """
    device = get_backend(backend)
    choice = _mark_choice(marks, scan, scan_id)
    masks = tuple(read_scan(mask) if isinstance(mask, str | os.PathLike) else mask for mask in (heart_mask, aorta_mask))
    asked = _Request(
        load_model(model), atlas or shipped_atlas(), rule or Rule(), choice, masks, keep_aorta, time.perf_counter()
    )

    @one_blas_thread()
    def score(one: Scan) -> CalciumResult:
        return device.run(lambda chosen: _score(one, asked, chosen))

    return first_accepted(inputs_of(scan, "calcium", series), score)
