"""Free ends that face each other with no lumen between, as at an occlusion."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpucad.geometry import norm, unit
from gpucad.vessels.centreline.tips import Tip

MAX_GAP_MM, MAX_GAP_RADII = 30.0, 14.0
MIN_FIT, FAR_COST = 0.6, 0.2
"""The fit is the cosine of the worse aim of two ends at each other, less this much at the longest gap."""
NEAREST = 12


class Gaps(NamedTuple):
    ends: np.ndarray  # [gaps, 2, 3]
    fit: np.ndarray


def facing(tips: list[Tip], voxel_mm: float) -> Gaps:
    """Each tip is in at most one, the best."""
    points, outward = (np.reshape([getattr(tip, name) for tip in tips], (-1, 3)) for name in ("point", "outward"))
    radius = np.array([tip.radius for tip in tips])
    near = KDTree(points).query(points, NEAREST, distance_upper_bound=MAX_GAP_MM)[1]
    a, rank = np.nonzero((near < len(tips)) & (near != np.arange(len(tips))[:, None]))
    b = near[a, rank]
    apart, towards = norm(points[b] - points[a]), unit(points[b] - points[a])
    aims = np.sum(outward[a] * towards, axis=1), -np.sum(outward[b] * towards, axis=1)
    narrow, wide = np.minimum(radius[a], radius[b]), np.maximum(radius[a], radius[b])
    fit = np.minimum(*aims) - FAR_COST * apart / MAX_GAP_MM
    is_gap = (fit > MIN_FIT) & (apart < MAX_GAP_RADII * narrow + 6 * voxel_mm) & (wide < 2 * narrow + voxel_mm)
    is_free, kept = np.ones(len(tips), bool), []
    for i in np.argsort(-fit * is_gap, kind="stable")[: is_gap.sum()]:
        if is_free[a[i]] and is_free[b[i]]:
            is_free[[a[i], b[i]]] = False
            kept.append(i)
    return Gaps(np.stack([points[a[kept]], points[b[kept]]], axis=1), fit[kept])
