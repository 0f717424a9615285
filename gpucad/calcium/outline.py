"""The anatomy that a scan is scored with: ours or the user's, once it has passed every check."""

from collections.abc import Sequence
from dataclasses import replace

from gpucad.backends import Backend
from gpucad.calcium import checks
from gpucad.calcium.anatomy import Anatomy, faults, find_anatomy
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.pyramid import Pyramid
from gpucad.calcium.anatomy.surface import Surface
from gpucad.calcium.volume.slabs import Slabs
from gpucad.errors import RefusedError
from gpucad.scan import Scan

MIN_MASK_SEEN = 0.25


def _with_masks(found: Anatomy, atlas: Atlas, heart: Surface | None, aorta: Surface | None) -> Anatomy:
    """Given outlines replace ours. They must fit the heart that is found without them, if one plainly is."""
    for name, given, misfit in (("heart", heart, faults.heart_misfit), ("aorta", aorta, faults.aorta_misfit)):
        if given and found.pyramid.share_seen(given.points) < MIN_MASK_SEEN:
            raise RefusedError(f"the {name} mask lies mostly outside the scan. Check that it belongs to this scan.")
        if given and found.likeness >= checks.DOUBTFUL_LIKENESS and (cause := misfit(found, given)):
            raise RefusedError(f"the {name} mask does not fit the {name}: {cause}. Check that it belongs to this scan.")
    if heart and found.likeness < checks.DOUBTFUL_LIKENESS:
        found = find_anatomy(found.pyramid, atlas, heart.box.mean(axis=0))
    return replace(found, heart=heart or found.heart, given_aorta=aorta)


def outline(
    volume: Scan, slabs: Slabs, atlas: Atlas, masks: Sequence[Scan | None], backend: Backend, *, is_marked: bool
) -> Anatomy | None:
    """None where no heart is in view, which only a marked scan may be."""
    heart, aorta = (Surface.of_mask(mask, slabs.origin_lps) if mask else None for mask in masks)
    found = find_anatomy(Pyramid.of(slabs, backend), atlas)
    if not is_marked and faults.is_mirrored(found, atlas):
        raise RefusedError(checks.MIRRORED)
    if heart or aorta:
        found = _with_masks(found, atlas, heart, aorta)
    fault = None if heart and found.likeness > checks.MIN_LIKENESS / 2 else checks.heart_fault(found)
    if fault and is_marked:
        return None
    if found.likeness > checks.MIN_LIKENESS:  # A blank slice is the better reason, where it is the cause of the fault.
        checks.check_blank_slices(volume, found.heart.box + slabs.origin_lps, backend)
    if fault:
        raise RefusedError(fault)
    checks.check_blood(found)
    return found
