"""Whether marks fit a scan. Typed ones carry no identity, so nothing else shows that they are another's."""

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.lesions.classify import Lesions
from gpucad.calcium.lesions.select import list_lesions
from gpucad.calcium.result import Survey
from gpucad.calcium.scoring import CORONARY, Rule
from gpucad.errors import RefusedError
from gpucad.io.marks import MarkSet

MIN_FIRM_SHARE = 0.5
"""With two patients' hearts laid over each other, a tenth of one's marks lie firmly on something in the other."""


def is_under(given: MarkSet, rule: Rule) -> bool:
    """Under another rule than their own, the same points select other objects, which the reader never saw."""
    return not given.rule or np.allclose(given.rule, (rule.threshold_hu, rule.min_area_mm2))


def check_rule(given: MarkSet, rule: Rule) -> None:
    if given.rule and not is_under(given, rule):
        raise RefusedError(
            f"{given.origin}: these marks were saved with --threshold {given.rule[0]:g} --min-area {given.rule[1]:g}, "
            f"not {rule.threshold_hu} and {rule.min_area_mm2:g}. Score with those, or review the scan again."
        )


def _check_zero(given: MarkSet, found: Survey, judged: Lesions, rule: Rule, backend: Backend) -> None:
    """Marks that give 0 and name no scan must agree with the model, or speak of one of the objects that it lists."""
    seen, lesion_of_voxel = list_lesions(found, judged, rule, backend, marked=False)
    agatston = sum(lesion.agatston for lesion in seen if lesion.label in CORONARY)
    if agatston and not np.isin([hit.index for hit in found.hits], found.candidates.index[lesion_of_voxel >= 0]).any():
        raise RefusedError(
            f"{given.origin}: the file names no scan and marks none of this one's calcium, so it would turn a score "
            f"of {agatston:.0f} into 0. Save marks from this scan's report. If it has no calcium, write a row with "
            "its name under scan and the label none, or none as its reference in a manifest."
        )


def check_fit(found: Survey, judged: Lesions | None, rule: Rule, backend: Backend) -> None:
    given, hits = found.marks, found.hits
    if not given:
        return
    if (firm := sum(hit.is_firm for hit in hits)) < MIN_FIRM_SHARE * len(hits):
        raise RefusedError(
            f"{given.origin}: only {firm} of these {len(hits)} marks lie on calcium. Check that they are this "
            "scan's, in its LPS millimetres."
        )
    if judged and not (given.identity or given.name or any(hit.label in CORONARY for hit in hits)):
        _check_zero(given, found, judged, rule, backend)
