"""A simulated chest CT with calcified coronaries, built round the shape model's mean heart."""

import numpy as np
from scipy import ndimage

from gpucad.calcium.anatomy.aorta import RAYS, Tube
from gpucad.calcium.anatomy.atlas import shipped_atlas
from gpucad.calcium.anatomy.landmarks import COURSES, ROWS, heart_rings
from gpucad.calcium.anatomy.surface import Surface
from gpucad.calcium.training.cases import OTHER, Reference, class_of
from gpucad.geometry import interpolate, resample
from gpucad.scan import Scan, ScanInfo, axial_affine, open_grid, spacing_of, transform
from gpucad.simulate import deposits
from gpucad.simulate.imaging import Scanner, insert, noise
from gpucad.simulate.truth import reference_of

CELL_MM = 2.0
AIR, LUNG, FAT, MUSCLE, BLOOD, LIVER, MARROW, BONE = -1000, -850, -95, 35, 45, 55, 190, 650
EXTENT_MM = np.array([[-190, -110, -110], [170, 160, 110]])


def _tube(centres: np.ndarray, radius_mm: float) -> Tube:
    z = np.arange(centres[0, 2], centres[-1, 2], 3.0)
    return Tube(interpolate(z, centres[:, 2], centres), np.full((len(z), RAYS), radius_mm))


def mean_heart() -> deposits.Heart:
    shape = shipped_atlas().mean_shape
    courses = {name: shape[ROWS[name]] for name in COURSES}
    return deposits.Heart(shape, courses, _tube(shape[ROWS["ascending"]], 16), _tube(shape[ROWS["descending"]], 12))


def _anatomy(heart: deposits.Heart) -> tuple[np.ndarray, np.ndarray]:
    """The chest in HU on a 2 mm grid, and its affine."""
    affine = axial_affine(CELL_MM, EXTENT_MM[0])
    shape = tuple((np.ptp(EXTENT_MM, axis=0)[::-1] / CELL_MM).astype(int).tolist())
    z, y, x = open_grid(shape, affine)

    def ellipse(cx: float | np.ndarray, cy: float | np.ndarray, rx: float, ry: float) -> np.ndarray:
        return ((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 + 0 * z

    def near(points: np.ndarray, reach_mm: float) -> np.ndarray:
        reach = round(reach_mm / CELL_MM)
        ball = np.argwhere(np.linalg.norm(np.indices([2 * reach + 1] * 3) - reach, axis=0) <= reach + 0.2) - reach
        index = np.rint(transform(np.linalg.inv(affine), points)).astype(int)[:, None] + ball
        mask = np.zeros(shape, bool)
        mask.flat[np.ravel_multi_index(tuple(index.reshape(-1, 3).T), shape, mode="clip")] = True
        return mask

    def vessel(tube: Tube, margin_mm: float = 0) -> np.ndarray:
        centre, radius = tube.centre_at(z.ravel())[:, None, None], tube.radii[0, 0] + margin_mm
        return ellipse(centre[..., 0], centre[..., 1], radius, radius) < 1

    shell = near(Surface.of_rings(heart_rings(heart.shape, 70, 200)).points, 2)
    sac = np.maximum.accumulate(shell, 2) & np.maximum.accumulate(shell[..., ::-1], 2)[..., ::-1]
    front, top = heart.shape[:, 1].min(), heart.shape[ROWS["heart"], 2].max()
    spine_x, spine_y = heart.descending.centres[:, :2].mean(axis=0) + np.array([-22, 20])
    cage = ellipse(-10, front + 98, 140, 101)
    above_root = z > heart.ascending.centres[0, 2]
    hu = np.full(shape, AIR, np.float32)
    for mask, value in (
        (cage < 1.5, FAT),
        (cage < 1.28, MUSCLE),
        ((np.abs(cage - 1.13) < 0.06) & ((z + 0.35 * y) % 26 < 10) & (y > front + 25), BONE),
        ((ellipse(spine_x + 5, front - 12, 15, 5) < 1), BONE),
        (cage < 1, LUNG),
        ((ellipse(spine_x + 10, spine_y - 34, 21, 42) < 1) | ((ellipse(-14, -4, 30, 42) < 1) & (z > top - 12)), FAT),
        ((cage < 1) & (z < -30 - 30 * np.minimum(ellipse(-60, 5, 70, 85), ellipse(45, 0, 60, 75) + 0.55)), LIVER),
        (sac | vessel(heart.descending, 2), FAT),
        (ndimage.binary_erosion(sac, iterations=2), BLOOD),
        (sac & near(np.vstack([resample(heart.courses[name], 80) for name in ("LM", "LAD", "LCX", "RCA")]), 8), FAT),
        (vessel(heart.ascending, 3) & (z > heart.ascending.centres[2, 2]), FAT),
        ((vessel(heart.ascending) & above_root) | vessel(heart.descending), BLOOD),
        (near(np.vstack([resample(course, 120) for course in heart.courses.values()]), 2), MUSCLE),
        (ellipse(spine_x, spine_y + 30, 30, 30) < 1, MUSCLE),
        (ellipse(spine_x, spine_y + 4, 17, 16) < 1, BONE),
        (ellipse(spine_x, spine_y + 4, 15, 14) < 1, MARROW),
    ):
        hu[mask] = value
    return ndimage.gaussian_filter(hu, 0.5), affine


def simulate_chest(
    seed: int = 0,
    shape: tuple[int, int, int] = (50, 512, 512),
    *,
    field_mm: float = 330,
    noise_hu: float = 14,
    diseased: bool = True,
) -> tuple[Scan, Reference]:
    """A gated scan 150 mm long, and the truth about its calcium. Fewer than 50 slices cover less of the chest."""
    rng, heart = np.random.default_rng(seed), mean_heart()
    coarse, coarse_affine = _anatomy(heart)
    spacing = np.array([min(150 / shape[0], 3), field_mm / shape[1], field_mm / shape[2]])
    affine = axial_affine(spacing, np.array([0, 12, 0]) - (spacing * (np.array(shape) - 1) / 2)[::-1])
    hu = coarse
    for axis, count in enumerate(shape):
        at = (affine[2 - axis, 3] + spacing[axis] * np.arange(count) - coarse_affine[2 - axis, 3]) / CELL_MM
        weights = (1 - np.abs(at.clip(0, hu.shape[axis] - 1)[:, None] - np.arange(hu.shape[axis]))).clip(0).astype("f4")
        hu = hu @ weights.T if axis == 2 else weights @ hu if axis == 1 else np.tensordot(weights, hu, 1)
    placed = []
    if diseased:
        placed += [deposits.plaque(heart, rng, 0.45, course) for course in ("LAD", "LAD", "LCX", "RCA", "RCA")]
        placed += [deposits.aortic_plaque(heart, rng, 0.5, site) for site in ("ascending", "descending")]
        placed = [deposit for deposit in placed if len(deposit.centres)]
    owner, added = insert(hu, affine, placed, Scanner(motion_mm=0.5), rng)
    hu += np.float32(noise_hu) * noise(shape, spacing_of(affine), 0.45, rng)
    voxels = np.rint(hu, out=hu).clip(-1024, 3071).astype(np.int16)
    kind = np.array([*(class_of(deposit.label) for deposit in placed), OTHER], np.int8)[owner]
    return Scan(voxels, affine, ScanInfo(source="simulated chest", modality="CT", kvp=120)), reference_of(
        voxels, kind, added
    )
