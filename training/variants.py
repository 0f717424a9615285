"""Training scans: a real patient's chest, rescanned another way, with simulated disease added.

Each is first made as a standard scan, which gives its true total. Some are then made thicker, sharper or noisier.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpucad import Rule, Scan
from gpucad.backends import HOST
from gpucad.calcium.anatomy.landmarks import ROWS, centre_of
from gpucad.calcium.scoring import agatston_scores
from gpucad.calcium.training.cases import AORTA, Reference, class_of
from gpucad.scan import AIR_HU, open_grid, regrid, spacing_of
from gpucad.simulate.deposits import Heart
from gpucad.simulate.disease import disease
from gpucad.simulate.imaging import Scanner, add_motion_rims, insert, noise, sharpen
from gpucad.simulate.truth import reference_of
from training.chests import Chest
from training.habitus import starve

GATED, CONSOLIDATED, LEAN = 0.4, 0.3, 0.25
THICK, SHARP, NOISY = 0.15, 0.22, 0.15
"""Shares of the scans. Half of the sharp ones are noisy as well."""
THICK_MM, USUAL_NOISE_HU, HEAVY_NOISE_HU = (3.75, 4.0, 4.5, 4.95, 4.95), (8, 33), (33, 125)
STANDARD_NOISE_HU, CLUMPED_NOISE_HU = 20, (22, 58)
NATIVELY_SHARP_HU = 40
"""A patient with more noise was scanned with a sharp kernel, and no standard scan can be made from that."""


@dataclass(frozen=True)
class Rescan:
    hu: np.ndarray
    kind: np.ndarray
    added: np.ndarray
    """The HU of the inserted calcium."""
    affine: np.ndarray


def _resampler(
    old: int, first: float, step: float, count: int, overlap_from: float = 1.3
) -> tuple[np.ndarray, np.ndarray]:
    """Weights for `count` samples `step` apart: overlap where that shrinks the axis, and cubic where it enlarges it."""
    at = first + step * np.arange(count)
    gap = np.abs(at[:, None] - np.arange(old))
    cubic = np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, (gap < 2) * (((2.5 - 0.5 * gap) * gap - 4) * gap + 2))
    weights = ((step + 1) / 2 - gap).clip(0, 1) if step > overlap_from else cubic
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), np.rint(at).astype(int).clip(0, old - 1)


def _rescan(chest: Chest, rng: np.random.Generator, gated: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Another pixel size, slice increment, table position and coverage."""
    old = spacing_of(chest.affine)
    increment = rng.choice([2.6, 3.0, 3.0, 3.0] if gated else [2.6, 3.0, 3.0, 3.3])
    pixel = rng.uniform(0.45, 0.65) if gated else max(rng.uniform(0.55, 1.0), 0.9 * old[1])
    step = np.array([increment, pixel, pixel]) / old
    trim = rng.uniform(0, 1, (2, 3)) * np.array([[34, 30, 36], [44, 45, 36]]) / old * (1 if gated else 0.3)
    first = trim[0] + step / 2
    counts = ((np.array(chest.hu.shape) - 1 - trim[1] - first) / step).astype(int)
    (along_z, z), (along_y, y), (along_x, x) = map(_resampler, chest.hu.shape, first, step, counts)
    hu = along_y @ (np.tensordot(along_z, chest.hu, 1) @ along_x.T)
    return hu, chest.kind[z][:, y][:, :, x], regrid(chest.affine, first, step)


def _consolidate(hu: np.ndarray, affine: np.ndarray, heart: Heart, rng: np.random.Generator) -> None:
    """Turn some lung against the heart into soft tissue."""
    z, y, x = open_grid(hu.shape, affine)
    surface, centre = heart.shape[ROWS["heart"]], centre_of(heart.shape)
    blob, size = centre + (surface[rng.integers(len(surface))] - centre) * rng.uniform(1.1, 1.5), rng.uniform(18, 50, 3)
    inside = ((x - blob[0]) / size[0]) ** 2 + ((y - blob[1]) / size[1]) ** 2 + ((z - blob[2]) / size[2]) ** 2 < 1
    lung = inside & (hu < -110)
    share = ((-110 - hu[lung]) / 80).clip(0, 1)
    hu[lung] += share * (rng.uniform(10, 45) + rng.normal(0, 10, len(share)) - hu[lung])


def _diseased(chest: Chest, rng: np.random.Generator, gated: bool) -> Rescan:
    hu, kind, affine = _rescan(chest, rng, gated)
    if rng.random() < CONSOLIDATED:
        _consolidate(hu, affine, chest.heart, rng)
    if rng.random() < LEAN:
        starve(hu, affine, rng.uniform(0.5, 1))
    sharp = chest.noise_sd > NATIVELY_SHARP_HU
    blur = rng.uniform(0.3, 0.5) if sharp else rng.uniform(0.4, 0.6) if gated else rng.uniform(0.5, 0.85)
    scanner = Scanner(blur, rng.uniform(0.2, 0.7) * sharp, rng.uniform(0, 1.5) if gated else rng.uniform(1, 7))
    deposits = disease(chest.heart, rng)
    if rng.random() < (0.3 if gated else 0.8):
        sac = chest.heart.sac.points
        add_motion_rims(hu, affine, sac[rng.integers(len(sac), size=rng.integers(5, 80))], rng)
    owner, added = insert(hu, affine, deposits, scanner, rng)
    inserted = owner >= 0
    kind[inserted] = np.array([class_of(deposit.label) for deposit in deposits], np.int8)[owner[inserted]]
    return Rescan(hu + np.float32(rng.normal(2, 5)), kind, added, affine)


def _thickened(scan: Rescan, rng: np.random.Generator) -> Rescan:
    """A voxel takes the class of the slice that brightens it most."""
    step = rng.choice(THICK_MM) / spacing_of(scan.affine)[0]
    first = step * rng.uniform(0.5, 1.5)
    weights, _ = _resampler(len(scan.hu), first, step, int((len(scan.hu) - first) / step), overlap_from=1)
    kinds = []
    for row in weights:
        parts = np.flatnonzero(row)
        brightest = np.argmax(row[parts, None, None] * (scan.hu[parts] - 40).clip(1), axis=0)
        kinds.append(np.take_along_axis(scan.kind[parts], brightest[None], 0)[0])
    hu, added = (np.tensordot(weights, volume, 1) for volume in (scan.hu, scan.added))
    return Rescan(hu, np.array(kinds), added, regrid(scan.affine, (first, 0, 0), (step, 1, 1)))


def _noise(scan: Rescan, rng: np.random.Generator, sharp: bool) -> np.ndarray:
    """Of unit spread in the middle. It is worst where the liver and arms thicken the body."""
    grain, ramp = rng.uniform(0.2, 0.4) if sharp else rng.uniform(0.3, 0.65), rng.choice([0.5, 0.5, 0.25, 0])
    by_slice = np.linspace(rng.uniform(1, 1.5), 0.85, len(scan.hu), dtype=np.float32)[:, None, None]
    return noise(scan.hu.shape, spacing_of(scan.affine), grain, rng, ramp) * (by_slice / by_slice.mean())


def _clumped(grain: np.ndarray, pixel_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Noise that runs on from slice to slice, as where they overlap, and in streaks, as between the shoulders."""
    streak_mm = rng.permutation([0, rng.uniform(0, 1.2)])
    clumped = ndimage.gaussian_filter(grain, (rng.uniform(0.25, 0.65), *streak_mm / pixel_mm))
    return np.asarray(clumped / clumped[len(clumped) // 2].std())


def _total(scan: Rescan, grain: np.ndarray | float, size: float) -> float:
    """Of a scan with some noise added, whose voxels are `size` times as large."""
    index = np.flatnonzero((scan.kind >= 0) & (scan.kind < AORTA))
    hu = np.rint(scan.hu.ravel()[index] + np.broadcast_to(grain, scan.hu.shape).flat[index]).astype(int)
    spacing, is_bright = spacing_of(scan.affine), hu >= Rule().threshold_hu
    grid = scan.hu.shape, spacing[1:].prod() * size ** (2 / 3), spacing.prod() * size
    voxels = index[is_bright], hu[is_bright], np.zeros(is_bright.sum(), int)
    return float(agatston_scores(*voxels, np.array([True]), grid, Rule(), HOST)[0])


def _reshaping(increment_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Heart size and tilt change with the affine alone. Slices stay within the range that is scored as it is."""
    change, stretch = np.eye(4), np.exp(rng.normal(0.02, 0.05) + rng.normal(0, 0.035, 3))
    stretch[2] = np.clip(stretch[2] * increment_mm, 2.45, 4.95 if increment_mm > 3.5 else 3.45) / increment_mm
    change[:3, :3] = Rotation.from_rotvec(rng.normal(0, [3, 3, 6]), degrees=True).as_matrix() * stretch
    return change


def variant(chest: Chest, rng: np.random.Generator, *, clumped: bool = False) -> tuple[Scan, Reference]:
    gated, thick, sharp, noisy = rng.random(4) < (GATED, THICK, SHARP, NOISY)
    is_native = chest.noise_sd > NATIVELY_SHARP_HU
    scan = standard = _diseased(chest, rng, gated and not thick)
    if thick:
        scan = _thickened(standard, rng)
    if sharp and not is_native:
        scan = replace(scan, hu=scan.hu.copy())
        sharpen(scan.hu, spacing_of(scan.affine), rng.uniform(0.4, 2), rng.uniform(0.6, 1.15))
    sd = np.exp(rng.uniform(*np.log(HEAVY_NOISE_HU if noisy or (sharp and rng.random() < 0.5) else USUAL_NOISE_HU)))
    sd = rng.uniform(*CLUMPED_NOISE_HU) if clumped else sd
    is_quiet = chest.is_real and not clumped and sd < USUAL_NOISE_HU[1] and rng.random() < 0.3
    grain = np.zeros(1, np.float32) if is_quiet else _noise(scan, rng, sharp or is_native)
    grain = _clumped(grain, spacing_of(scan.affine)[1], rng) if clumped else grain
    hu = np.rint(scan.hu + np.float32(sd) * grain).clip(AIR_HU, 3071).astype(np.int16)

    change = _reshaping(spacing_of(scan.affine)[0], rng)
    standard_grain = 0.0 if thick else np.float32(min(sd, STANDARD_NOISE_HU)) * grain
    total = None if is_native else _total(standard, standard_grain, np.linalg.det(change))
    return Scan(hu, change @ scan.affine), replace(reference_of(hu, scan.kind, scan.added), standard_agatston=total)
