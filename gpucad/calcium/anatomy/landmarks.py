"""The points of the shape model, and which rows of a [POINTS, 3] shape each structure has."""

from functools import cache

import numpy as np

from gpucad.geometry import interpolate

HEART_LEVELS, HEART_RAYS = 9, 14
CAP_RINGS, UNDERSIDE_BULGE_MM = 5, 3.0
COURSES = {"LM": 3, "LAD": 14, "D1": 4, "LCX": 9, "OM1": 4, "RCA": 14, "PDA": 4}
ARTERY_OF_COURSE = {"LM": "LM", "LAD": "LAD", "D1": "LAD", "LCX": "LCX", "OM1": "LCX", "RCA": "RCA", "PDA": "RCA"}
SIZES = {
    "heart": HEART_LEVELS * HEART_RAYS,  # Rings from the right pulmonary artery's level down to the underside.
    "ascending": 6,  # Centres, upwards.
    "descending": 7,
    "aortic_valve": 1,
    "apex": 1,
    "mitral": 4,
    **COURSES,
}
_ENDS = np.cumsum(list(SIZES.values())).tolist()
ROWS = {name: slice(end - size, end) for (name, size), end in zip(SIZES.items(), _ENDS, strict=True)}
POINTS = _ENDS[-1]
COURSE_ROWS = slice(ROWS["LM"].start, POINTS)


def centre_of(shape: np.ndarray) -> np.ndarray:
    return shape[..., ROWS["heart"], :].mean(axis=-2)


@cache
def _mitral_weights(count: int) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return 0.25 + np.stack([np.cos(angle), np.sin(angle), -np.cos(angle), -np.sin(angle)], axis=1) / 2


def mitral_ring(shape: np.ndarray, count: int = 48) -> np.ndarray:
    """The ellipse through the annulus's top, lateral, bottom and medial points."""
    return _mitral_weights(count) @ shape[ROWS["mitral"]]


@cache
def _ring_weights(levels: int, rays: int) -> tuple[np.ndarray, ...]:
    """Weights that refine a ring; that make each new ring from the old ones, and from their centres; and its lift."""
    finer = np.fft.irfft(np.fft.rfft(np.eye(HEART_RAYS))[:, : HEART_RAYS // 2], rays).T * rays / HEART_RAYS
    between = interpolate(np.linspace(0, HEART_LEVELS - 1, levels), np.arange(HEART_LEVELS), np.eye(HEART_LEVELS)[::-1])
    between = np.pad(between, ((CAP_RINGS, CAP_RINGS), (0, 0)), "edge")
    cap = np.linspace(0.1, 1, CAP_RINGS, endpoint=False)
    size = np.concatenate([cap, np.ones(levels), cap[::-1]])[:, None]
    lift = np.zeros((len(size), 1, 3))
    lift[:CAP_RINGS, 0, 2] = -UNDERSIDE_BULGE_MM * (1 - cap**2)
    return finer, np.hstack([between * size, between * (1 - size)]), lift


def heart_rings(shape: np.ndarray, levels: int = 36, rays: int = 84) -> np.ndarray:
    """The shape's heart as dense smooth rings, stacked upwards. At both ends, ever smaller ones close it."""
    finer, stacking, lift = _ring_weights(levels, rays)
    coarse = shape[ROWS["heart"]].reshape(HEART_LEVELS, HEART_RAYS, 3)
    rings_and_centres = np.empty((2, HEART_LEVELS, rays, 3))
    rings_and_centres[0], rings_and_centres[1] = finer @ coarse, coarse.sum(axis=1, keepdims=True) / HEART_RAYS
    rings = (stacking @ rings_and_centres.reshape(2 * HEART_LEVELS, -1)).reshape(-1, rays, 3)
    rings[:CAP_RINGS] += lift[:CAP_RINGS]
    return rings
