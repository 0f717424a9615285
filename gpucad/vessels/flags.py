"""What a reader should know of a tree before trusting its findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpucad.flag import Flag
from gpucad.results import EVEN_ODDS, SURE
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.finding import Finding
from gpucad.vessels.lumen.image import DEPOSIT
from gpucad.vessels.tree import Tree

NEAR_MISS = 0.7
"""What has this share of the probability at which it would be reported is pointed out."""
FEW_RELIABLE, COARSE_VOXELS = 0.35, 3.0
PLACES_NAMED = 3


def _places(findings: Sequence[Finding]) -> str:
    named = [f"{f.kind} at ({', '.join(f'{mm:.0f}' for mm in f.point_mm)})" for f in findings[:PLACES_NAMED]]
    return "; ".join(named) + f"; and {len(findings) - PLACES_NAMED} more" * (len(findings) > PLACES_NAMED)


def _of_findings(findings: Sequence[Finding], near_misses: Sequence[Finding]) -> Iterator[Flag]:
    grave = [finding for finding in findings if finding.is_grave]
    # An occlusion may always be a vessel that only fades, or a flaw in a mask.
    if doubtful := [
        f for f in findings if f.probability < (SURE if f.is_grave else EVEN_ODDS) or f.kind == "occlusion"
    ]:
        yield Flag("uncertain_finding", f"These could be wrong: {_places(doubtful)}.", review=True)
    if unmeasured := [finding for finding in grave if not finding.is_measured]:
        message = f"A throat, a neck or the healthy vessel could not be made out: {_places(unmeasured)}."
        yield Flag("uncertain_measure", message, review=True)
    if possible := [finding for finding in near_misses if finding.is_grave]:
        yield Flag("possible_finding", f"These were nearly reported: {_places(possible)}.", review=True)


def flags_of(
    tree: Tree, evidence: Evidence, findings: Sequence[Finding], near_misses: Sequence[Finding]
) -> Iterator[Flag]:
    yield from _of_findings(findings, near_misses)
    if (share := tree.sections.reliable.mean()) < FEW_RELIABLE:
        message = f"Only {share:.0%} of the sections are one vessel's alone, so findings may be missed."
        yield Flag("few_reliable_sections", message, review=True)
    if evidence.branch_width.max() < COARSE_VOXELS * tree.image.voxel_mm:
        message = f"No vessel is {COARSE_VOXELS:g} voxels wide: too coarse to grade a stenosis."
        yield Flag("coarse_voxels", message, review=True)
    if np.any(tree.image.values.ravel().take(tree.lumen) > tree.image.levels.at(DEPOSIT + 0.2)):
        message = (
            "Something far brighter than blood, such as calcium, lies in the lumen. A stenosis there reads too mild."
        )
        yield Flag("bright_deposit", message, review=True)
    if len(tree.bridges):
        yield Flag("bridged_gaps", f"{len(tree.bridges)} gap(s) were bridged along a faint ridge of the image.")
