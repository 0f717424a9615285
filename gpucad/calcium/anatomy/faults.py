"""Whether an outline can be believed: the scan may be mirrored, the outline in the chest wall, or a mask another's."""

import numpy as np

from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.heart import fit_heart, likeness
from gpucad.calcium.anatomy.landmarks import COURSE_ROWS, HEART_RAYS, ROWS, centre_of
from gpucad.calcium.anatomy.pyramid import MIRROR, UNSEEN
from gpucad.calcium.anatomy.surface import Surface
from gpucad.geometry import norm, unit

MAY_BE_MIRRORED_UNDER, MIRRORED_BY, MIRRORED_FROM = 0.79, 0.03, 0.7
"""Likenesses. Of 25 patients, none has over 0.75 when mirrored, and each has at least 0.06 more when not."""
DEPTHS_MM, BONE_HU, AIR_UNDER_HU = np.array([5.0, 8.0, 11.0]), 130, -500
"""Under the outline. Calcium of the arteries and the sac is thin, and reaches at most one of these."""
MAX_ASTRAY = 0.1
"""Of the outline's front half."""
MASK_OUTSIDE_MM, MASK_INSIDE_MM, MAX_MISFIT = 14.0, 32.0, 0.2
"""Arteries lie within so much of a heart's surface, whether a mask takes in the fat or not, but for this share."""
MAX_MASK_SHIFT_MM = np.array([14.0, 14.0, 22.0])
"""Of its box's middle. Masks differ most in how much of the great vessels they take."""
MAX_AORTA_MISS_MM = 8.0


def is_mirrored(anatomy: Anatomy, atlas: Atlas) -> bool:
    if anatomy.likeness >= MAY_BE_MIRRORED_UNDER:
        return False
    pyramid = anatomy.pyramid.mirrored()
    fit, atlas = fit_heart(pyramid, atlas, centre_of(anatomy.shape) * MIRROR[:3])
    (alike,) = likeness(pyramid, atlas, pyramid.backend.upload(atlas.shape(fit.weights)[:, None]))
    return alike > max(anatomy.likeness + MIRRORED_BY, MIRRORED_FROM)


def strays(anatomy: Anatomy) -> bool:
    """Whether the front of our outline has run into the breastbone, the ribs or the air."""
    rings = anatomy.shape[ROWS["heart"]].reshape(-1, HEART_RAYS, 3)[1:-1]
    inwards = unit(rings.mean(axis=1, keepdims=True) - rings)
    is_front = inwards[..., 1] > 0
    hu = anatomy.pyramid.finest.at(rings[is_front][:, None] + DEPTHS_MM[:, None] * inwards[is_front][:, None])
    is_wrong = (hu != UNSEEN) & ((hu > BONE_HU) | (hu < AIR_UNDER_HU))
    return bool(np.mean(is_wrong.sum(axis=1) > 1) > MAX_ASTRAY)


def heart_misfit(anatomy: Anatomy, mask: Surface) -> str | None:
    """How a given outline differs from the heart that the scan shows, if it does."""
    is_seen = anatomy.hu_at_landmarks != UNSEEN
    distance = mask.nearest(anatomy.shape[COURSE_ROWS][is_seen[COURSE_ROWS]])[0]
    if (share := np.mean((distance > MASK_OUTSIDE_MM) | (distance < -MASK_INSIDE_MM))) > MAX_MISFIT:
        return f"{share:.0%} of the coronary arteries lie far from its surface"
    shift = mask.box.mean(axis=0) - anatomy.heart.box.mean(axis=0)
    if is_seen[ROWS["heart"]].all() and np.any(np.abs(shift) > MAX_MASK_SHIFT_MM):
        return f"its middle lies {norm(shift):.0f} mm from the heart's"
    return None


def aorta_misfit(anatomy: Anatomy, mask: Surface) -> str | None:
    """A mask may hold either part of the aorta alone."""
    misses = [np.median(mask.nearest(tube.centres)[0]) for tube in (anatomy.ascending, anatomy.descending)]
    return f"it passes {min(misses):.0f} mm from the aorta's middle" if min(misses) > MAX_AORTA_MISS_MM else None
