"""A real patient's chest, ready to be rescanned: contrast levelled, and the class of each voxel known."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from gpucad import Rule
from gpucad.backends import HOST
from gpucad.calcium.anatomy.aorta import DIRECTIONS, Tube, find_circles, guess_along, trace_tube
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.landmarks import ROWS, centre_of
from gpucad.calcium.anatomy.pyramid import Level, Pyramid
from gpucad.calcium.pipeline import survey
from gpucad.calcium.training.cases import BONE, OTHER, UNSURE
from gpucad.calcium.training.references import marked_reference
from gpucad.calcium.volume.slabs import Slabs, to_slabs
from gpucad.geometry import resample, unit
from gpucad.io.mark_choice import MarkChoice
from gpucad.scan import AIR_HU, open_grid, regrid, spacing_of, transform
from gpucad.simulate.deposits import Heart
from gpucad.simulate.imaging import noise
from training.habitus import Funnel
from training.patients import Patient

MARGIN_MM = np.array([42, 38, 36])
BLOOD_HU = 42
SKELETON_HU, SKELETON_MM3 = 140, 1500
"""No plaque of these patients that lies outside the heart is so large."""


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

    def sunken(self, funnel: Funnel) -> "Chest":
        old = self.heart
        tubes = (replace(tube, centres=funnel.points(tube.centres)) for tube in (old.ascending, old.descending))
        courses = {name: funnel.points(line) for name, line in old.courses.items()}
        hu, kind = funnel.volume(self.hu, self.affine, order=3), funnel.volume(self.kind, self.affine, order=0)
        return replace(self, hu=hu, kind=kind, heart=Heart(funnel.points(old.shape), courses, *tubes))


def finest_in_lps(slabs: Slabs) -> Level:
    finest = Pyramid.of(slabs, HOST).finest
    return Level.placed(finest.hu, slabs.to_lps @ slabs.to_index @ finest.affine, HOST)


def true_heart(patient: Patient, level: Level) -> Heart:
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


def without_contrast(hu: np.ndarray, affine: np.ndarray, heart: Heart, rng: np.random.Generator) -> np.ndarray:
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


def _skeleton(hu: np.ndarray, affine: np.ndarray, heart: Heart) -> np.ndarray:
    """BONE in the large dense objects that lie outside the heart, and OTHER elsewhere."""
    spacing = spacing_of(affine)
    objects = ndimage.label(ndimage.gaussian_filter(hu, (0, *0.9 / spacing[1:])) > SKELETON_HU)[0]
    is_large = np.bincount(objects.ravel()) * spacing.prod() > SKELETON_MM3
    is_large[0] = False
    centres = transform(affine, np.reshape(ndimage.center_of_mass(hu, objects, np.flatnonzero(is_large)), (-1, 3)))
    is_large[is_large] = heart.sac.nearest(centres)[0] > 5
    return np.where(ndimage.maximum_filter(is_large[objects], (1, 5, 5)), np.int8(BONE), np.int8(OTHER))


def chest_of(patient: Patient, atlas: Atlas) -> Chest:
    rng, scan = np.random.default_rng(0), patient.scan().canonical()
    slabs = to_slabs(scan, HOST)
    heart = true_heart(patient, finest_in_lps(slabs))
    corners = np.array([patient.shape.min(axis=0) - MARGIN_MM, patient.shape.max(axis=0) + MARGIN_MM])
    low, high = transform(np.linalg.inv(scan.affine), corners).clip(0).astype(int)
    hu, affine = scan.voxels[tuple(map(slice, low, high))].clip(AIR_HU).astype(np.float32), regrid(scan.affine, low)
    if patient.contrast:
        hu = without_contrast(hu, affine, heart, rng)
        return Chest(hu, _skeleton(hu, affine, heart), affine, heart, 10.0, is_real=False)
    kind = _skeleton(hu, affine, heart)

    def paint(points: np.ndarray, reach_mm: tuple[float, ...]) -> np.ndarray:
        mask = np.zeros(hu.shape, bool)
        index = np.rint(transform(np.linalg.inv(affine), points)).astype(int)
        mask[tuple(index[np.all((index >= 0) & (index < hu.shape), axis=1)].T)] = True
        return ndimage.maximum_filter(mask, 2 * np.ceil(reach_mm / spacing_of(affine)).astype(int) + 1)

    found = survey(scan, HOST, atlas, Rule(), MarkChoice.of(patient.marks))
    # Blurred calcium just under the threshold has no mark, and rescanning can lift it over.
    arteries = paint(np.vstack([resample(line, 150) for line in heart.courses.values()]), (3, 3.5, 3.5))
    faint = (
        ndimage.gaussian_filter(hu, 0.8 / spacing_of(affine))
        > found.quality.noise.blood_hu + 30 + 1.5 * found.quality.noise.smoothed_sd
    )
    clear_of_lung = ndimage.minimum_filter(hu, (1, 9, 9)) > -400
    kind[ndimage.maximum_filter(arteries & faint & clear_of_lung, (1, 3, 3))] = UNSURE
    reference = marked_reference(found, None, forgiving=True)
    points = slabs.position(np.stack(np.unravel_index(reference.index, slabs.hu.shape), axis=-1)) + slabs.origin_lps
    for value in sorted(set(reference.kind.tolist()) - {OTHER}, key=lambda value: (value >= 0, -value)):
        kind[paint(points[reference.kind[reference.lesion] == value], (2.0, 1.2, 1.2))] = value
    return Chest(hu, kind, affine, heart, found.quality.noise.sd, is_real=True)
