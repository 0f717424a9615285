"""Everything that is measured in a scan before any lesion is judged. Scoring and training both start here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium import checks
from gpucad.calcium.anatomy import Anatomy, find_anatomy
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.pyramid import Pyramid
from gpucad.calcium.anatomy.surface import Surface
from gpucad.calcium.candidates import Candidates, find_candidates
from gpucad.calcium.features import describe
from gpucad.calcium.marking import Hit, locate_marks, missed
from gpucad.calcium.objects import find_objects
from gpucad.calcium.region import Noise, Region
from gpucad.calcium.scoring import Rule
from gpucad.calcium.slabs import Slabs, to_slabs
from gpucad.errors import RefusedError
from gpucad.geometry import sphere_directions
from gpucad.io.marks import Mark
from gpucad.learn.features import Features
from gpucad.scan import Scan

HEART_CONTEXT_MM, AORTA_CONTEXT_MM, MARK_CONTEXT_MM = 22.0, 14.0, 60.0


@dataclass(frozen=True)
class Survey:
    slabs: Slabs
    anatomy: Anatomy | None
    """None, like `features`, only where marks are given and no heart is in view."""
    noise: Noise
    candidates: Candidates
    features: Features | None
    hits: list[Hit]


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
