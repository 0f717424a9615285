"""Finding the heart: guesses between the lungs, the best of which the shape model refines."""

import numpy as np

from gpucad.calcium.anatomy.atlas import Atlas, Fit
from gpucad.calcium.anatomy.landmarks import HEART_LEVELS, HEART_RAYS, ROWS
from gpucad.calcium.anatomy.pyramid import Pyramid
from gpucad.geometry import interpolate
from gpucad.scan import transform

START_EVERY_MM = 32
STARTS_FITTED = 3
CAP_RINGS = 5


def _starts(pyramid: Pyramid) -> np.ndarray:
    """At several heights, the middle of the soft tissue that has lung beside it, and the middle of the body."""
    level = pyramid.levels[8]
    tissue = level.hu > -300

    def enclosed(mask: np.ndarray, axis: int) -> np.ndarray:
        return np.maximum.accumulate(mask, axis) & np.flip(np.maximum.accumulate(np.flip(mask, axis), axis), axis)

    between = tissue & enclosed(~tissue & enclosed(tissue, 1), 2)
    starts = []
    for band in np.array_split(np.arange(len(tissue)), max(1, round(len(tissue) * 8 / START_EVERY_MM))):
        for mask in (between[band], tissue[band]):
            if mask.any():
                starts.append(np.argwhere(mask).mean(axis=0) + np.array([band[0], 0, 0]))
    return transform(level.affine, np.array(starts or [np.array(tissue.shape) / 2]))


def fit_heart(pyramid: Pyramid, atlas: Atlas, start: np.ndarray | None = None) -> Fit:
    centres = atlas.locate(pyramid, _starts(pyramid)) if start is None else start[None]
    distinct: list[np.ndarray] = []
    for centre in centres:
        if all(np.linalg.norm(centre - other) > 10 for other in distinct):
            distinct.append(centre)

    def merit(shape: np.ndarray) -> float:
        # A fit mostly outside the scan has too little to be wrong about.
        return atlas.likeness(pyramid, shape) * min(1.0, 0.4 + pyramid.share_seen(shape))

    shapes = sorted((atlas.mean_shape + centre for centre in distinct), key=merit, reverse=True)[:STARTS_FITTED]
    shapes = [atlas.step(pyramid, shape, atlas.stages[0]).shape for shape in shapes]
    shape = max(shapes, key=merit)
    for stage in atlas.stages:
        for _ in range(2):
            fit = atlas.step(pyramid, shape, stage)
            shape = fit.shape
    return fit


def heart_rings(shape: np.ndarray, levels: int = 36, rays: int = 84) -> np.ndarray:
    """The shape's heart as dense smooth rings, stacked upwards and closed at both ends."""
    rings = shape[ROWS["heart"]].reshape(HEART_LEVELS, HEART_RAYS, 3)[::-1]
    rings = np.fft.irfft(np.fft.rfft(rings, axis=1)[:, : HEART_RAYS // 2], rays, axis=1) * rays / HEART_RAYS
    at = np.linspace(0, HEART_LEVELS - 1, levels)
    rings = interpolate(at, np.arange(HEART_LEVELS), rings.reshape(HEART_LEVELS, -1)).reshape(levels, rays, 3)
    part = np.linspace(0.1, 1, CAP_RINGS, endpoint=False)[:, None, None]

    def cap(ring: np.ndarray, bulge_mm: float) -> np.ndarray:
        return ring.mean(axis=0) + part * (ring - ring.mean(axis=0)) + (1 - part**2) * [0, 0, bulge_mm]

    return np.concatenate([cap(rings[0], -3), rings, cap(rings[-1], 0)[::-1]])
