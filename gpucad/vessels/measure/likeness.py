"""Which pieces of a lumen are like vessels, and whether the scan shows any."""

import numpy as np

from gpucad.errors import RefusedError
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.lumen.segment import NOT_VASCULAR
from gpucad.vessels.measure.sections import Sections

NOT_ROUND = NOT_VASCULAR.format("nothing in it is long and round like a vessel")
MIN_LENGTH_IN_RADII, MIN_ROUND_SECTIONS = 3.0, 5
MIN_ROUND_SHARE, MIN_ROUND_IN_THICKET, MIN_ROUND_OVERALL = 0.25, 0.5, 0.66
"""Of a piece's length; the same in a thicket; and of the whole thicket's."""
THICKET_BRANCHES = 24
"""Bone and noise make more branches than this that are not round. Two vessels side by side make only a few."""
MIN_RUN_IN_DIAMETERS, MIN_CLEAN_RUN, CLEAN = 3.0, 1.5, 0.9
"""An angiogram has a branch that is round for this long, or for less if it has hardly a section that is not."""
SCATTERED_PIECES, STEADY_POINTS, STEADY_WITHIN = 4, np.arange(-6, 7, 3), 1.3
"""A section is steady if it and those so many points along are round, and within this factor of each other."""
MIN_TUBE_SCORE = 0.62
"""The share of sections that are reliable, plus the share that are steady. Noise of any grain scores 0.35 to 0.52, and
the real angiograms that we have 0.77 or more.
"""
SPECK_MM = 12.0
"""A loose piece of a mask or a surface that is shorter is a speck, unless it is long and round, or goes on unseen."""


def _tube_score(lines: Lines, sections: Sections) -> float:
    near = np.array([lines.shifted(k) for k in STEADY_POINTS.tolist()])
    is_even = sections.diameter[near].max(axis=0) < STEADY_WITHIN * sections.diameter[near].min(axis=0)
    is_steady = is_even & sections.is_round[near].all(axis=0) & (near[-1] - near[0] == np.ptp(STEADY_POINTS))
    return float(sections.reliable.mean() + is_steady.mean())


def vessel_branches(lines: Lines, sections: Sections, image: Image) -> np.ndarray:
    """The branches of those pieces that are vessels."""
    piece, is_volume = lines.piece, image.kind == "volume"

    def along_piece(values: np.ndarray | float) -> np.ndarray:
        return np.bincount(piece[lines.branch], lines.step * values)

    length, round_length = along_piece(1.0), along_piece(sections.is_round)
    is_long = length**2 > MIN_LENGTH_IN_RADII * along_piece(lines.radius)
    is_thicket = is_volume and len(lines.nodes) > THICKET_BRANCHES
    is_round = round_length > (MIN_ROUND_IN_THICKET if is_thicket else MIN_ROUND_SHARE) * length
    is_vessel = is_long & is_round & (np.bincount(piece[lines.branch], sections.is_round) >= MIN_ROUND_SECTIONS)
    if not is_vessel.any():
        raise RefusedError(NOT_ROUND)
    if not is_volume:
        is_cut = along_piece(image.to_cut(lines.points) < lines.radius + image.voxel_mm) > 0
        return np.flatnonzero((is_vessel | is_cut | (length > SPECK_MM))[piece])

    in_diameters = lines.step * sections.is_round / sections.diameter.clip(2 * image.voxel_mm)
    run = np.bincount(lines.branch, in_diameters)
    if run[is_vessel[piece]].max() < (MIN_CLEAN_RUN if sections.is_round.mean() > CLEAN else MIN_RUN_IN_DIAMETERS):
        raise RefusedError(NOT_ROUND)
    if (is_thicket or len(length) >= SCATTERED_PIECES) and _tube_score(lines, sections) < MIN_TUBE_SCORE:
        raise RefusedError(NOT_VASCULAR.format("what is bright in it is short and lumpy, like noise"))
    if is_thicket and round_length[is_long].sum() < MIN_ROUND_OVERALL * length[is_long].sum():
        cause = "what is bright in it is mostly not round, like bone, or vessels that cannot be parted from it"
        raise RefusedError(NOT_VASCULAR.format(cause))
    return np.flatnonzero(is_vessel[piece])
