"""Gaussian derivatives through second order, approximated by boxes (Išgum et al. 2007, appendix B)."""

import math
from functools import lru_cache
from itertools import product

import numpy as np

from gpucad.backends.tables import Boxes

SCALE_UNIT_MM = 0.43
SCALES = (1, 2, 4, 8, 16)
ORDERS_ZYX = {
    "L": (0, 0, 0), "Lx": (0, 0, 1), "Ly": (0, 1, 0), "Lz": (1, 0, 0), "Lxx": (0, 0, 2),
    "Lxy": (0, 1, 1), "Lxz": (1, 0, 1), "Lyy": (0, 2, 0), "Lyz": (1, 1, 0), "Lzz": (2, 0, 0),
}  # fmt: skip
NAMES = tuple(f"{name}_{scale}" for name in ORDERS_ZYX for scale in SCALES)
Segments = list[tuple[int, int, float]]
"""From, up to, and the weight of the mean between them."""


def voxel_kernel(order: int, sigma_mm: float, spacing_mm: float) -> np.ndarray:
    """A Gaussian's derivative integrated over each voxel, to correlate with. Its largest magnitude is 1."""
    reach = max(math.ceil(4 * sigma_mm / spacing_mm), 1)
    edges = (np.arange(-reach, reach + 2) - 0.5) * spacing_mm / sigma_mm
    bell = np.exp(-0.5 * (edges**2 - np.min(edges**2)))  # Scaled, or it would underflow on thick slices.
    kernel = np.diff([np.array([math.erf(edge / math.sqrt(2)) for edge in edges]), -bell, -edges * bell][order])
    return kernel / np.abs(kernel).max()


def _fit(order: int, sigma_mm: float, spacing_mm: float) -> Segments:
    """The boxes nearest to the kernel in least squares, scaled to be exact on a polynomial of that order."""
    kernel = voxel_kernel(order, sigma_mm, spacing_mm)
    reach = len(kernel) // 2
    total = np.concatenate([[0], np.cumsum(kernel[reach:])])
    ends = np.arange(reach + 2)
    centre = (2 * total[1:] - kernel[reach]) / (2 * ends[1:] - 1)  # Mean over offsets under 1, 2, ...
    if order == 0:
        half = 1 + int(np.argmax(centre**2 * (2 * ends[1:] - 1)))
        return [(1 - half, half, 1.0)]
    low, high = (side + 1 for side in np.triu_indices(reach + 1, 1))
    side = (total[high] - total[low]) / (high - low)
    if order == 1:
        best = np.argmax(side**2 * (high - low))
        a, b = int(low[best]), int(high[best])
        weight = 1 / ((a + b - 1) * spacing_mm)
        return [(1 - b, 1 - a, -weight), (a, b, weight)]
    halves = ends[1:, None]
    explained = (side - centre[:, None]) ** 2 / (1 / (2 * halves - 1) + 0.5 / (high - low)) * (halves <= low)
    row, best = np.unravel_index(np.argmax(explained), explained.shape)
    half, a, b = int(row) + 1, int(low[best]), int(high[best])
    weight = float(2 / (np.mean(np.arange(a, b) ** 2) - half * (half - 1) / 3) / spacing_mm**2)
    return [(1 - b, 1 - a, weight / 2), (1 - half, half, -weight), (a, b, weight / 2)]


@lru_cache(maxsize=512)  # Fitting takes 2 to 5 ms, and a cohort has a few hundred pixel sizes at most.
def derivative_boxes(spacing_zyx: tuple[float, ...]) -> Boxes:
    """The 50 features of NAMES, in HU per mm to the power of their order."""
    fits = {key: _fit(key[0], key[1] * SCALE_UNIT_MM, key[2]) for key in product(range(3), SCALES, set(spacing_zyx))}
    return Boxes.of(
        [
            [
                (np.array([segment[:2] for segment in box]), math.prod(segment[2] for segment in box))
                for box in product(*(fits[order, scale, step] for order, step in zip(orders, spacing_zyx, strict=True)))
            ]
            for orders in ORDERS_ZYX.values()
            for scale in SCALES
        ]
    )
