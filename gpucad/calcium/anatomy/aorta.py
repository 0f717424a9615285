"""The aorta slice by slice: Hough circles near the shape model's guess, then rays to the wall."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpucad.calcium.anatomy.pyramid import UNSEEN, Level
from gpucad.calcium.anatomy.surface import Surface
from gpucad.geometry import interpolate

STEP_MM = 3.0
CELL_MM, PATCH, SHIFTS = 2.0, 35, 13
RADII_MM = np.arange(8.0, 26.1, 1.5)
RAYS = 32
ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES], axis=1)
HARMONICS = np.stack([ANGLES**0, np.cos(ANGLES), np.sin(ANGLES), np.cos(2 * ANGLES), np.sin(2 * ANGLES)], axis=1)


@dataclass(frozen=True, eq=False)
class Tube:
    centres: np.ndarray  # [slices, 3], upwards
    radii: np.ndarray  # [slices, RAYS]

    @property
    def rings(self) -> np.ndarray:
        return self.centres[:, None] + self.radii[..., None] * DIRECTIONS

    @property
    def surface(self) -> Surface:
        return Surface.of_rings(self.rings)

    def centre_at(self, z: np.ndarray) -> np.ndarray:
        return interpolate(z, self.centres[:, 2], self.centres)


def _square(count: int) -> np.ndarray:
    """[count * count, 2] offsets in x and y, with x varying fastest."""
    return (np.indices((count, count)).reshape(2, -1).T[:, ::-1] - count // 2) * CELL_MM


@cache
def _circles() -> np.ndarray:
    """For each shift and radius, the weights that sum edge votes round the circle, less the darkness within it."""
    away = (_square(PATCH)[:, None] - _square(SHIFTS))[..., None, :].astype(np.float32)
    distance = np.linalg.norm(away, axis=-1) + np.float32(1e-6)
    depth = RADII_MM.astype(np.float32) - distance
    rim, disc = (1 - np.abs(depth) / 2.5).clip(0), (depth / 2 - 0.5).clip(0, 1)
    rim /= -rim.sum(axis=0) * distance
    return np.concatenate([rim * away[..., 0], rim * away[..., 1], -0.6 * disc / disc.sum(axis=0)]).reshape(
        3 * PATCH**2, -1
    )


def _blood(hu: np.ndarray) -> np.ndarray:
    """1 for blood and anything denser, 0 for fat and lung."""
    return ((hu + np.float32(70)) / np.float32(95)).clip(0, 1)


def _along(count: int, sigma_mm: float) -> np.ndarray:
    """A matrix that smooths along the tube."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(count), np.arange(count)) * STEP_MM / sigma_mm) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _hough(level: Level, guess: np.ndarray, usual_radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
    hu = level.around(guess, np.pad(_square(PATCH), ((0, 0), (0, 1)))).reshape(-1, PATCH, PATCH)
    image = _blood(hu)
    gradient = np.stack(np.gradient(image, axis=(2, 1)), axis=1)
    gradient /= np.sqrt(np.hypot(gradient[:, :1], gradient[:, 1:]) + 0.03)  # Faint edges count nearly as strong ones.
    channels = np.concatenate([gradient, 1 - image[:, None]], axis=1) * (hu != UNSEEN)[:, None]
    votes = (channels.reshape(len(guess), -1) @ _circles()).reshape(len(guess), -1, len(RADII_MM))
    shifts = _square(SHIFTS)
    votes -= 0.0006 * np.sum(shifts**2, axis=1)[:, None] + 0.2 * np.log(RADII_MM / usual_radius_mm) ** 2
    # The tube keeps its width, and its place against the guess, from slice to slice.
    votes -= 0.8 * np.log(RADII_MM / RADII_MM[votes.max(axis=1).sum(axis=0).argmax()]) ** 2
    flat = votes.reshape(len(guess), -1)
    flat = (0.6 * _along(len(guess), 5) + 0.4 * _along(len(guess), 18)) @ flat
    shift, radius = np.unravel_index(flat.argmax(axis=1), votes.shape[1:])
    smooth = _along(len(guess), 4)
    return guess + np.pad(smooth @ shifts[shift], ((0, 0), (0, 1))), smooth @ RADII_MM[radius]


def _shoot(level: Level, centres: np.ndarray, radius: np.ndarray) -> Tube:
    """Fit an ellipse to where rays leave the blood. Rays that meet no edge have no say."""
    steps = np.arange(-5.0, 5.1)
    offsets = (radius[:, None, None] + steps)[..., None] * DIRECTIONS[:, None]
    image = _blood(level.around(centres, offsets.reshape(len(centres), -1, 3))).reshape(len(centres), RAYS, -1)
    middle = steps[1:] - 0.5
    fall = (-np.diff(image, axis=2)).clip(0) * np.exp(-0.5 * (middle / 3) ** 2)
    smooth = _along(len(centres), 3)
    weight, pull = smooth @ fall.sum(axis=2), smooth @ (fall @ middle)
    normal = (HARMONICS.T * weight[:, None]) @ HARMONICS + np.diag([1, 1, 1, 1.5, 1.5])
    change = np.linalg.solve(normal, (pull @ HARMONICS)[..., None])[..., 0]
    return Tube(
        centres + np.pad(change[:, 1:3], ((0, 0), (0, 1))), radius[:, None] + (change * [1, 0, 0, 1, 1]) @ HARMONICS.T
    )


def trace_tube(level: Level, guide: np.ndarray, beyond_mm: tuple[float, float], usual_radius_mm: float) -> Tube:
    """Follow a vessel along its guessed centres, and `beyond_mm` below and above them."""
    guide = guide[np.argsort(guide[:, 2])]
    z = np.arange(guide[0, 2] - beyond_mm[0], guide[-1, 2] + beyond_mm[1] + STEP_MM, STEP_MM)
    guess = interpolate(z, guide[:, 2], guide)
    guess[:, 2] = z
    return _shoot(level, *_hough(level, guess, usual_radius_mm))
