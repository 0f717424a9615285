"""Training scans: a real patient's chest, rescanned another way, with simulated disease added."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpucad import Rule, Scan
from gpucad.backends import get_backend
from gpucad.calcium.anatomy.aorta import DIRECTIONS, Tube, find_circles, guess_along, trace_tube
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.landmarks import ROWS, centre_of
from gpucad.calcium.anatomy.pyramid import Level, Pyramid
from gpucad.calcium.pipeline import survey
from gpucad.calcium.training.cases import OTHER, UNSURE, Reference, class_of
from gpucad.calcium.training.references import marked_reference
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.geometry import resample, unit
from gpucad.io.mark_choice import MarkChoice
from gpucad.scan import AIR_HU, open_grid, regrid, spacing_of, transform
from gpucad.simulate.deposits import Heart, disease
from gpucad.simulate.imaging import Scanner, add_motion_rims, insert, noise
from gpucad.simulate.truth import reference_of
from training.patients import Patient

MARGIN_MM = np.array([42, 38, 36])
BLOOD_HU = 42
CPU = get_backend("cpu")


@dataclass(frozen=True)
class Chest:
    """A patient's scan round the heart, in LPS, with the class of each voxel."""

    hu: np.ndarray
    kind: np.ndarray
    affine: np.ndarray
    heart: Heart
    noise_sd: float
    is_real: bool
    """False where contrast was taken out, and most of the noise with it."""


def _true_heart(patient: Patient, level: Level) -> Heart:
    """The trace, with the aorta's wall halfway to its visible edge, and courses that stray to the lung drawn back."""
    tubes = []
    for name, radius in (("ascending", 17), ("descending", 12.5)):
        edge = trace_tube(level, find_circles(level, [guess_along(patient.shape[ROWS[name]], (4, 4))])[0], radius)
        traced = patient.circles(name, edge.centres[:, 2])
        centres = (edge.centres + traced[:, :3]) / 2
        tubes.append(Tube(centres, (edge.radii + traced[:, 3:] / 2) / 2))
    courses = {}
    for name, points in patient.trace["courses"].items():
        line = resample(np.array(points, float), 50)
        tries = line + np.arange(8)[:, None, None] * unit(centre_of(patient.shape) - line)
        steps = np.argmax(level.around(tries, 2.5 * DIRECTIONS[::4]).min(axis=-1) > -350, axis=0)
        courses[name] = line + ndimage.gaussian_filter1d(steps * 1.0, 1)[:, None] * (tries[1] - line)
    return Heart(patient.shape, courses, *tubes)


def _without_contrast(hu: np.ndarray, affine: np.ndarray, heart: Heart, rng: np.random.Generator) -> np.ndarray:
    """Level everything brighter than blood, except the chest wall in front and the spine behind."""
    z, y, x = open_grid(hu.shape, affine)
    coarse = np.stack(np.broadcast_arrays(x[..., ::4], y[:, ::4], z), axis=-1)
    outside = heart.sac.nearest(coarse.reshape(-1, 3))[0].reshape(coarse.shape[:3])
    outside = outside.repeat(4, 1).repeat(4, 2)[:, : hu.shape[1], : hu.shape[2]]
    aorta = heart.descending.centre_at(z.ravel())[:, None, None]
    wall = (outside > 5) & (y < heart.ascending.centres[:, 1].min() - 24)
    spine = (y > aorta[..., 1] - 8) & (
        np.hypot(x - aorta[..., 0], y - aorta[..., 1]) > heart.descending.radii.mean() + 3
    )
    smooth = ndimage.gaussian_filter(hu, (0, 1, 1))
    share = (smooth / BLOOD_HU).clip(0, 1)
    level = (1 - share) * hu.clip(max=80) + share * (BLOOD_HU + 9 * noise(hu.shape, spacing_of(affine), 0.5, rng))
    return np.where(wall | (spine & (outside > 10)), hu, level)


def chest_of(patient: Patient, atlas: Atlas) -> Chest:
    rng, scan = np.random.default_rng(0), patient.scan().canonical()
    slabs = to_slabs(scan, CPU)
    finest = Pyramid.of(slabs, CPU).finest
    placed = np.eye(4)
    placed[:3, 3] = slabs.origin_lps
    heart = _true_heart(patient, Level.placed(finest.hu, placed @ finest.affine, CPU))
    corners = np.array([patient.shape.min(axis=0) - MARGIN_MM, patient.shape.max(axis=0) + MARGIN_MM])
    low, high = transform(np.linalg.inv(scan.affine), corners).clip(0).astype(int)
    hu, affine = scan.voxels[tuple(map(slice, low, high))].clip(AIR_HU).astype(np.float32), regrid(scan.affine, low)
    kind = np.full(hu.shape, OTHER, np.int8)
    if patient.contrast:
        hu = _without_contrast(hu, affine, heart, rng)
        return Chest(hu, kind, affine, heart, 10.0, is_real=False)

    def paint(points: np.ndarray, reach_mm: tuple[float, ...]) -> np.ndarray:
        mask = np.zeros(hu.shape, bool)
        index = np.rint(transform(np.linalg.inv(affine), points)).astype(int)
        mask[tuple(index[np.all((index >= 0) & (index < hu.shape), axis=1)].T)] = True
        return ndimage.maximum_filter(mask, 2 * np.ceil(reach_mm / spacing_of(affine)).astype(int) + 1)

    found = survey(scan, CPU, atlas, Rule(), MarkChoice.of(patient.marks))
    # Blurred calcium just under the threshold has no mark, and rescanning can lift it over.
    arteries = paint(np.vstack([resample(line, 150) for line in heart.courses.values()]), (3, 3.5, 3.5))
    faint = (
        ndimage.gaussian_filter(hu, 0.8 / spacing_of(affine))
        > found.noise.blood_hu + 30 + 1.5 * found.noise.smoothed_sd
    )
    clear_of_lung = ndimage.minimum_filter(hu, (1, 9, 9)) > -400
    kind[ndimage.maximum_filter(arteries & faint & clear_of_lung, (1, 3, 3))] = UNSURE
    reference = marked_reference(found, None, forgiving=True)
    points = slabs.position(np.stack(np.unravel_index(reference.index, slabs.hu.shape), axis=-1)) + slabs.origin_lps
    for value in sorted(set(reference.kind.tolist()) - {OTHER}, key=lambda value: (value >= 0, -value)):
        kind[paint(points[reference.kind[reference.lesion] == value], (2.0, 1.2, 1.2))] = value
    return Chest(hu, kind, affine, heart, found.noise.sd, is_real=True)


def _resampler(old: int, first: float, step: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights for `count` samples `step` apart: overlap where that shrinks the axis, and cubic where it enlarges it."""
    at = first + step * np.arange(count)
    gap = np.abs(at[:, None] - np.arange(old))
    cubic = np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, (gap < 2) * (((2.5 - 0.5 * gap) * gap - 4) * gap + 2))
    weights = ((step + 1) / 2 - gap).clip(0, 1) if step > 1.3 else cubic
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), np.rint(at).astype(int).clip(0, old - 1)


def _rescan(chest: Chest, rng: np.random.Generator, gated: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Another pixel size, slice increment, table position and coverage."""
    old = spacing_of(chest.affine)
    increment = max(rng.choice([2.6, 3.0, 3.0, 3.0] if gated else [2.6, 3.0, 3.0, 3.3, 4.6]), min(old[0], 4.6))
    pixel = rng.uniform(0.4, 0.6) if gated else max(rng.uniform(0.55, 1.0), 0.9 * old[1])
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


def variant(chest: Chest, rng: np.random.Generator) -> tuple[Scan, Reference]:
    gated = rng.random() < 0.4
    hu, kind, affine = _rescan(chest, rng, gated)
    if rng.random() < 0.3:
        _consolidate(hu, affine, chest.heart, rng)
    sharp = chest.noise_sd > 40 or rng.random() < 0.2
    if sharp and chest.noise_sd <= 40:
        hu += rng.uniform(0.3, 1.0) * (hu - ndimage.gaussian_filter(hu, (0, *0.8 / spacing_of(affine)[1:])))
    blur = rng.uniform(0.3, 0.5) if sharp else rng.uniform(0.4, 0.6) if gated else rng.uniform(0.5, 0.85)
    scanner = Scanner(blur, rng.uniform(0.2, 0.7) * sharp, rng.uniform(0, 1.5) if gated else rng.uniform(1, 7))
    deposits = disease(chest.heart, rng)
    if rng.random() < (0.3 if gated else 0.8):
        sac = chest.heart.sac.points
        add_motion_rims(hu, affine, sac[rng.integers(len(sac), size=rng.integers(5, 120))], rng)
    owner, added = insert(hu, affine, deposits, scanner, rng)
    if rng.random() < 0.7 or not chest.is_real:
        sd = np.exp(rng.uniform(np.log(15), np.log(75)) if sharp else rng.uniform(np.log(8), np.log(36)))
        # Noise is worst where the liver and arms thicken the body.
        by_slice = np.linspace(rng.uniform(1, 1.5), 0.85, len(hu), dtype=np.float32)[:, None, None]
        grain = rng.uniform(0.2, 0.35) if sharp else rng.uniform(0.35, 0.6)
        hu += noise(hu.shape, spacing_of(affine), grain, rng) * (by_slice * np.float32(sd))
    hu = np.rint(hu + np.float32(rng.normal(2, 5))).clip(AIR_HU, 3071).astype(np.int16)
    inserted = owner >= 0
    kind[inserted] = np.array([class_of(deposit.label) for deposit in deposits], np.int8)[owner[inserted]]

    # Heart size and tilt change with the affine alone. Slices stay within the range that is scored as it is.
    change = np.eye(4)
    stretch = np.exp(rng.normal(0.02, 0.05) + rng.normal(0, 0.035, 3))
    increment = spacing_of(affine)[0]
    stretch[2] = np.clip(stretch[2] * increment, 2.45, 4.95) / increment
    change[:3, :3] = Rotation.from_rotvec(rng.normal(0, [3, 3, 6]), degrees=True).as_matrix() * stretch
    return Scan(hu, change @ affine), reference_of(hu, kind, added)
