"""Points that look like the middle of a bright tube. They set the threshold, and tell vessels from bone."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gpucad.backends import HOST
from gpucad.backends.filters import block_means
from gpucad.geometry import block_factors, spans
from gpucad.scan import SD_PER_MAD, spacing_of
from gpucad.vessels.lumen.frame import OwnVolume
from gpucad.vessels.lumen.image import Levels

SCALES = (2, 4, 8, 16)
ENHANCED_HU = 130, 700
"""In CT, a tube that is dimmer has no contrast in it, and one that is brighter is bone."""
MAX_TRIED = 60_000
MAX_BRIGHT_IN_SHELL = 6
CUBE = np.array(list(product((-1, 0, 1), repeat=3)))


@dataclass(frozen=True)
class Seeds:
    index: np.ndarray  # flat
    value: np.ndarray
    around: np.ndarray
    mm3: np.ndarray
    """The volume of tube that each stands for."""

    def where(self, kept: np.ndarray) -> "Seeds":
        return Seeds(*(column[kept] for column in vars(self).values()))

    def levels(self, noise: float) -> Levels:
        """By weighted medians, in which the wide bright vessels count most."""
        weight = np.cbrt(self.mm3) ** 2 * (self.value - self.around) ** 2

        def median(values: np.ndarray) -> float:
            order = np.argsort(values, kind="stable")
            return float(values[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]])

        return Levels(median(self.around), median(self.value), noise)


def noise_of(values: np.ndarray) -> float:
    """From differences between voxels two apart, since neighbours share their noise. Blanked areas are left out."""
    every = np.arange(0, values.shape[0] * values.shape[1], 1 + 2 * (values.size >> 18))
    rows = values[np.divmod(every, values.shape[1])].astype(np.float32)
    shown = (rows[:, 2:] != rows.min()) & (rows[:, :-2] != rows.min())
    if shown.mean() < 0.15:
        return 0.0
    return float(SD_PER_MAD * np.median(np.abs(rows[:, 2:] - rows[:, :-2])[shown]) / np.sqrt(2))


def is_plain_ct(values: np.ndarray) -> bool:
    """Whether the volume has both air and soft tissue at their Hounsfield values, and so may hold bone."""
    sample = values[::3, ::5, ::5]
    return bool(np.mean(sample < -700) > 0.02 and np.mean((sample > -150) & (sample < 100)) > 0.1)


def _ridge_cells(level: np.ndarray, cell_mm: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Cells where the image curves down in two directions and not in the third, what lies round
    them, and their share.
    """
    level = np.pad(level, 2, mode="edge")
    inner, strides = level[2:-2, 2:-2, 2:-2], np.array(level.strides) // level.itemsize

    def peaks(span: slice) -> np.ndarray:
        part, count = level[span.start : span.stop + 4], 0
        centre = inner[span] - np.int16(least)
        for axis in range(3):
            before, after = (
                part[tuple(slice(2 + k * (a == axis), 2 + k * (a == axis) + n) for a, n in enumerate(centre.shape))]
                for k in (-2, 2)
            )
            count = count + (centre > np.maximum(before, after)).view(np.int8)
        z, y, x = np.unravel_index(np.flatnonzero(count >= 2), centre.shape)
        return (z + span.start + 2) * strides[0] + (y + 2) * strides[1] + x + 2

    cells = np.concatenate(HOST.map(peaks, spans(len(inner), 16)))
    every = len(cells) // MAX_TRIED + 1
    cells = cells[::every]
    cube = level.ravel().take((CUBE @ strides)[:, None] + cells).reshape(3, 3, 3, -1).astype(np.float32)
    stencils = np.array([[0.25, 0.5, 0.25], [-0.5, 0, 0.5], [1, -2, 1]], np.float32)

    def derivative(*orders: int) -> np.ndarray:
        kernel = np.einsum("i,j,k->ijk", *stencils[list(orders)]).ravel() / np.prod(
            (cell_mm / cell_mm.mean()) ** orders
        )
        return kernel.astype(np.float32) @ cube.reshape(27, -1)

    zz, yy, xx, zy, zx, yx = (
        derivative(*o) for o in ((2, 0, 0), (0, 2, 0), (0, 0, 2), (1, 1, 0), (1, 0, 1), (0, 1, 1))
    )
    # The Hessian's invariants stand in for its eigenvalues: 1/4 and 0 for a tube, 0 and 0 for a plate, 1/3 and 1/27 for
    # a ball.
    trace = np.minimum(zz + yy + xx, -1e-3)
    second = (zz * yy + zz * xx + yy * xx - zy**2 - zx**2 - yx**2) / trace**2
    third = (zz * (yy * xx - yx**2) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)) / trace**3
    slope = np.sqrt(sum(derivative(*o) ** 2 for o in np.eye(3, dtype=int).tolist()))
    cells = cells[(second > 0.19) & (np.abs(third) < 0.014) & (slope < -0.45 * trace) & (-trace > least / 2)]
    shell = level.ravel().take((2 * CUBE @ strides)[:, None] + cells)
    around = np.median(shell, axis=0)
    # A fold in a plate of bone curves like a tube, but carries on sideways.
    alone = np.sum(shell > around + 0.4 * (shell[len(CUBE) // 2] - around), axis=0) <= MAX_BRIGHT_IN_SHELL
    return np.stack(np.unravel_index(cells[alone], level.shape), axis=1) - 2, around[alone], every


def _shrunk(volume: np.ndarray, factors: list[int]) -> np.ndarray:
    chunks = spans(len(volume) // factors[0] * factors[0], 4 * factors[0])
    return np.concatenate(HOST.map(lambda span: block_means(volume[span], factors, HOST), chunks))


def find_seeds(volume: OwnVolume, noise: float) -> Seeds:
    values, spacing_mm, anchor = (
        volume.values,
        spacing_of(volume.affine),
        np.array([side.start for side in volume.core]),
    )
    level, size, first, found = values, np.ones(3, int), np.zeros(3, int), []
    for scale in SCALES:
        factors = block_factors(spacing_mm * size, level.shape, scale * np.cbrt(spacing_mm.prod()))
        skipped = (anchor - first) // size % factors  # So that a cell starts at the anchor.
        if min((level.shape - skipped) // factors) < 3:
            break
        level = _shrunk(level[skipped[0] :, skipped[1] :, skipped[2] :], factors)
        first, size = first + skipped * size, size * factors
        least = max(5 * noise / np.sqrt(min(size.prod(), 8)), 0.02 * (float(level.max()) - float(level.min())), 1)
        cells, around, every = _ridge_cells(level, spacing_mm * size, least)
        # The brightest of 27 spots in the cell marks the tube; the mean of the brightest four is its value.
        spots = np.rint((cells[:, None] + 0.5 + CUBE / 3) * size - 0.5).astype(int) + first
        spots = np.ravel_multi_index(tuple(spots.T), values.shape, mode="clip").T
        ranked = np.argsort(-values.ravel().take(spots).astype(np.int32), axis=1, kind="stable")[:, :4]
        brightest = np.take_along_axis(spots, ranked, 1)
        value = values.ravel().take(brightest).mean(axis=1)
        found.append((brightest[:, 0], value, around, np.full(len(cells), every * np.prod(spacing_mm * size))))
    if not found:
        return Seeds(np.zeros(0, int), *np.zeros((3, 0)))
    seeds = Seeds(*map(np.concatenate, zip(*found, strict=True)))
    return seeds.where(seeds.value - seeds.around > 3 * noise)


def _inside_wider(seeds: Seeds, inner: np.ndarray, values: np.ndarray) -> bool:
    """Whether the `inner` seeds stand out clearly from a tissue that fills much of the volume."""
    if inner.all() or inner.sum() < 5:
        return False
    levels, sample = seeds.where(inner).levels(0), values[::3, ::3, ::3]
    is_tissue = np.abs(sample - levels.background) < 0.15 * levels.contrast
    return bool(levels.background - sample.min() > 0.2 * levels.contrast and is_tissue.mean() > 0.15)


def vessel_seeds(seeds: Seeds, values: np.ndarray) -> Seeds:
    """A neck or a limb in air, or in a blanked background, is a tube too. The vessels are the tubes inside it."""
    if is_plain_ct(values):
        seeds = seeds.where((seeds.value > ENHANCED_HU[0]) & (seeds.value < ENHANCED_HU[1]))
        inner = seeds.around > -200
    else:
        blank = float(values.min())
        inner = seeds.around > blank + 0.02 * (seeds.value - blank)
    return seeds.where(inner) if _inside_wider(seeds, inner, values) else seeds
