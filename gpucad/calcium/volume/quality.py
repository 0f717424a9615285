"""How noisy, sharp and thick a scan is, from the image itself. A kernel's name is only its maker's word."""

from dataclasses import dataclass

import numpy as np

from gpucad.calcium.volume.search_box import Noise, SearchBox

SLICES, ROWS = 12, 24
"""Of the search box, in which edges between lung and soft tissue are read along x."""
HALFWAY_HU, LUNG_UNDER_HU, SOFT_WITHIN_HU = -420, -650, 170
ACROSS_MM = np.array([-4.5, -0.75, 0.75, 1.25, 1.75, 2.25, 4.5])
"""From an edge into the tissue: the lung, either side of the slope, where a sharp kernel overshoots, and the tissue."""
SQUARE_SHARE, MIN_EDGES = 0.25, 20
"""The steepest edges are those that lie square to the row, and do not move."""
USUAL_STEEPNESS, USUAL_OVERSHOOT = 0.65, 0.0


@dataclass(frozen=True)
class Quality:
    noise: Noise
    steepness: float
    """The share of an edge's height that it climbs in 1.5 mm."""
    overshoot: float
    """The share by which it then passes that height."""
    increment_mm: float


def _edges(rows: np.ndarray, pixel_mm: float) -> np.ndarray:
    """[edges, ACROSS_MM], from 0 in lung to 1 in tissue."""
    flat, reach = rows.ravel().astype(np.float64), int(ACROSS_MM.max() / pixel_mm) + 2
    is_tissue = flat > HALFWAY_HU
    before = np.flatnonzero(is_tissue[1:] != is_tissue[:-1])
    before = before[(before % rows.shape[1] >= reach) & (before % rows.shape[1] < rows.shape[1] - reach - 1)]
    rise = flat[before + 1] - flat[before]
    places = (before + (HALFWAY_HU - flat[before]) / rise)[:, None] + np.sign(rise)[:, None] * ACROSS_MM / pixel_mm
    left = places.astype(int)
    hu = flat[left] + (places - left) * (flat[left + 1] - flat[left])
    hu = hu[(hu[:, 0] < LUNG_UNDER_HU) & (np.abs(hu[:, -1]) < SOFT_WITHIN_HU)]
    return np.asarray((hu - hu[:, :1]) / (hu[:, -1:] - hu[:, :1]))


def quality_of(box: SearchBox, noise: Noise) -> Quality:
    (slices, rows, columns), slabs = box.shape, box.slabs
    sample = box.backend.to_host(box.hu[:: max(slices // SLICES, 1), :: max(rows // ROWS, 1)])
    edges = _edges(sample.reshape(-1, columns), slabs.spacing_mm[2])
    if len(edges) < MIN_EDGES:
        return Quality(noise, USUAL_STEEPNESS, USUAL_OVERSHOOT, slabs.increment_mm)
    steepest = np.argsort(edges[:, 1] - edges[:, 2], kind="stable")[: int(SQUARE_SHARE * len(edges))]
    profile = edges[steepest].mean(axis=0)
    return Quality(noise, float(profile[2] - profile[1]), float(profile[2:-1].max() - 1), slabs.increment_mm)
