"""The points of the shape model, and which rows of a [POINTS, 3] shape each structure has."""

import numpy as np

HEART_LEVELS, HEART_RAYS = 9, 14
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


def centre_of(shape: np.ndarray) -> np.ndarray:
    return shape[..., ROWS["heart"], :].mean(axis=-2)


def mitral_ring(shape: np.ndarray, count: int = 48) -> np.ndarray:
    """The ellipse through the four points of the annulus."""
    top, lateral, bottom, medial = shape[ROWS["mitral"]]
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None]
    return (
        (top + lateral + bottom + medial) / 4
        + np.cos(angle) * (top - bottom) / 2
        + np.sin(angle) * (lateral - medial) / 2
    )
