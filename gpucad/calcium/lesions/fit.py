"""Whether marks fit a scan. Typed ones carry no identity, so nothing else shows that they are another's."""

from collections.abc import Sequence

import numpy as np

from gpucad.calcium.lesions.from_marks import Hit
from gpucad.calcium.result import Lesion, Survey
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


def check_hits(found: Survey) -> None:
    given, hits = found.marks, found.hits
    if given and (firm := sum(hit.is_firm for hit in hits)) < MIN_FIRM_SHARE * len(hits):
        raise RefusedError(
            f"{given.origin}: only {firm} of these {len(hits)} marks lie on calcium. Check that they are this "
            "scan's, in its LPS millimetres."
        )


def is_bare_zero(given: MarkSet, hits: Sequence[Hit]) -> bool:
    """Marks that would give 0, with nothing on them to say for which scan."""
    return not (given.identity or given.name or any(hit.label in CORONARY for hit in hits))


def check_bare_zero(given: MarkSet, hits: Sequence[Hit], seen: list[Lesion], listed_index: np.ndarray) -> None:
    """They must agree with what the model has `seen`, or speak of one of the objects that it lists."""
    agatston = sum(lesion.agatston for lesion in seen if lesion.label in CORONARY)
    if agatston and not np.isin([hit.index for hit in hits], listed_index).any():
        raise RefusedError(
            f"{given.origin}: the file names no scan and marks none of this one's calcium, so it would turn a score "
            f"of {agatston:.0f} into 0. Save marks from this scan's report, or give each object a row."
        )
