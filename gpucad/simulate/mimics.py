"""What passes for coronary calcium: plates on the heart, the chest wall's cartilage, ribs, and streaks."""

from dataclasses import replace

import numpy as np

from gpucad.geometry import unit
from gpucad.simulate.deposits import Deposit, Heart, clear_of_arteries, densities, frames_of

UP, FORWARDS = np.array([0.0, 0, 1]), np.array([0.0, -1, 0])
OPEN_TOP_MM = 8.0
"""The sac's outline is closed by a flat lid, which is no surface of the heart."""
PLATE_STEP_MM = 2.2


def _spot(heart: Heart, rng: np.random.Generator, facing: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A point of the sac, perhaps of the side that faces some way, and its outward normal."""
    points, areas = heart.sac.points, heart.sac.areas
    liking = np.linalg.norm(areas, axis=1) * (points[:, 2] < points[:, 2].max() - OPEN_TOP_MM)
    if facing is not None:
        liking *= np.exp(4 * unit(areas) @ facing)
    chosen = rng.choice(len(points), p=liking / liking.sum())
    return points[chosen], unit(areas[chosen])


def plate(heart: Heart, rng: np.random.Generator, label: str, depth_mm: float) -> Deposit:
    """A whole or patchy sheet that follows the sac, `depth_mm` outside it."""
    spot, outward = _spot(heart, rng)
    radii = np.exp(rng.uniform(np.log(5.5), np.log(26))) * np.array([rng.uniform(1, 1.7), 1])
    count = int(radii[0] / PLATE_STEP_MM)
    flat = PLATE_STEP_MM * (np.indices((2 * count + 1,) * 2).reshape(2, -1).T - count)
    relief = np.cos(flat @ rng.normal(0, 0.22, (2, 6)) + rng.uniform(0, 2 * np.pi, 6)).mean(axis=1)
    patchiness = rng.choice([0, 0.5, 2.5])
    is_kept = np.sum((flat / radii) ** 2, axis=1) < np.minimum(1 + patchiness * relief, 1.3)
    centres = spot + flat[is_kept] @ frames_of(outward, rng.normal(0, 1, 3))[1:]
    for _ in range(2):
        now, normals = heart.sac.nearest(centres)
        centres = centres + (depth_mm - now)[:, None] * normals
    sizes = np.array([rng.uniform(0.7, 2.3), 0.7 * PLATE_STEP_MM, 0.7 * PLATE_STEP_MM])
    axes = frames_of(normals, rng.normal(0, 1, normals.shape)) * sizes[:, None]
    hu = densities(1, rng, 300, 1100) * np.exp(rng.uniform(0, 1.2) * relief[is_kept])
    return clear_of_arteries(Deposit(label, centres, axes, hu, rng.uniform(0, 0.5)), heart, 2.5)


def _rod(
    middle: np.ndarray, frame: np.ndarray, length_mm: float, radius_mm: float, blobs: int, rng: np.random.Generator
) -> Deposit:
    """Bone in the rind of a rod that runs along the frame's first row."""
    along, angle = rng.uniform(-0.5, 0.5, blobs) * length_mm, rng.uniform(0, 2 * np.pi, blobs)
    around = np.column_stack([np.cos(angle), 1.4 * np.sin(angle)]) * rng.uniform(0.4, 1, (blobs, 1)) ** 0.5
    centres = middle + np.column_stack([along, radius_mm * around]) @ frame
    sizes = rng.uniform([1.2, 0.9, 1.0], [3.2, 1.8, 2.0], (blobs, 3))
    return Deposit("bone", centres, frame * sizes[..., None], densities(blobs, rng, 250, 900), 0)


def cartilage(heart: Heart, rng: np.random.Generator) -> Deposit:
    """Grains or rails of calcium in a rib's cartilage, which in a lean patient lies on the heart."""
    spot, outward = _spot(heart, rng, FORWARDS)
    length, radius = np.exp(rng.uniform(np.log(4), np.log(50))), rng.uniform(1.5, 4.5)
    frame = frames_of(np.cross(outward, UP) + rng.normal(0, 0.4) * UP, outward)
    middle = spot + (radius + rng.uniform(1, 8)) * unit(outward + FORWARDS)
    blobs = 1 + rng.poisson(length * rng.uniform(0.1, 1.3))
    return clear_of_arteries(_rod(middle, frame, length, radius, blobs, rng), heart, 4.5)


def rib(heart: Heart, rng: np.random.Generator) -> Deposit:
    """A rib's neck or a spur of the spine, against the back of the descending aorta."""
    tube = heart.descending
    level, ray = rng.integers(len(tube.centres)), int(rng.normal(0.27, 0.13) * tube.radii.shape[1])
    wall = tube.rings[level, ray % tube.radii.shape[1]]
    outward, radius, length = unit(wall - tube.centres[level]), rng.uniform(2.5, 5), rng.uniform(14, 50)
    frame = frames_of(np.cross(outward, UP) + rng.normal(0, 0.35) * UP, outward)
    return _rod(wall + (radius + rng.uniform(2, 6)) * outward, frame, length, radius, int(2 * length), rng)


def _streak(start: np.ndarray, heading: np.ndarray, length_mm: float, hu: float, rng: np.random.Generator) -> Deposit:
    """A bent, fading line within a slice, with a dark one beside it."""
    far = np.arange(0, length_mm, 1.5)[:, None]
    frame = frames_of(heading * [1, 1, 0], UP)
    bright = start + far * frame[0] + rng.normal(0, 0.025) * far**2 * frame[2]
    dark = bright + rng.choice([-1, 1]) * rng.uniform(2.2, 4) * frame[2]
    fading = hu * (1 - rng.uniform(0, 0.8) * far[:, 0] / length_mm) * np.exp(rng.normal(0, 0.15, len(far)))
    axes = np.broadcast_to(frame * np.array([[1.4], [rng.uniform(1.5, 3)], [rng.uniform(0.7, 1.3)]]), (len(far), 3, 3))
    both = np.concatenate([fading, -rng.uniform(0.2, 0.7) * fading])
    return Deposit("other", np.vstack([bright, dark]), np.vstack([axes, axes]), both, 0.1)


def streak_from(source: Deposit, rng: np.random.Generator) -> Deposit:
    """Cast by heavy calcium as it moves. It is counted with that calcium, as a reader would."""
    start = source.centres[rng.integers(len(source.centres))]
    streak = _streak(start, rng.normal(0, 1, 3), rng.uniform(8, 26), rng.uniform(150, 420), rng)
    return replace(streak, label=source.label)


def wall_motion(heart: Heart, rng: np.random.Generator) -> Deposit:
    """The bright arc that the right ventricle's free wall leaves as it moves."""
    spot, outward = _spot(heart, rng, unit(np.array([-0.5, -1, -0.2])))
    heading = np.cross(outward, UP) * rng.choice([-1, 1]) + rng.normal(0, 0.3, 3)
    streak = _streak(spot - rng.uniform(1, 7) * outward, heading, rng.uniform(4, 16), rng.uniform(140, 300), rng)
    return clear_of_arteries(streak, heart, 7.0)
