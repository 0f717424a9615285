"""The aorta slice by slice: Hough circles near the shape model's guess, then rays to the wall."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpucad.backends.rows import in_chunks
from gpucad.backends.tables import Array
from gpucad.calcium.anatomy.pyramid import EVERY_HU, UNSEEN, Level
from gpucad.calcium.anatomy.surface import Surface
from gpucad.geometry import differences, interpolate, median, unit

STEP_MM = 3.0
"""Between the slices that are outlined."""
BLOOD = ((EVERY_HU.astype(np.float32) + 70) / 95).clip(0, 1)
"""By HU: 1 for blood and anything denser, 0 for fat and lung."""

CELL_MM, PATCH, SHIFTS = 2.0, 35, 13
"""Centres are tried up to 12 mm from the guess, in a patch of cells that holds most circles round them."""
RADII_MM = np.arange(8.0, 26.1, 1.5)
RIM_MM = 2.5
"""An edge votes for circles that pass this near."""
DARKNESS_COST = 0.6
"""Votes that a circle loses if it is filled with fat or lung."""
FAINT_EDGE = 0.03
"""Gradients well over this count nearly alike, since the wall is faint against the heart."""
SHIFT_COST, UNUSUAL_RADIUS_COST, UNEVEN_RADIUS_COST = 0.0006, 0.2, 0.8
"""Votes lost for each mm² from the guess, and for the squared log ratio to the usual radius and to the tube's own."""
VOTES_SHARED = ((0.6, 5.0), (0.4, 18.0))
"""Shares and reaches, in mm: the tube keeps its width, and its place against the guess, from slice to slice."""
CIRCLES_SMOOTHED_MM, RAYS_SMOOTHED_MM = 4.0, 3.0

AXIS_MM = 9.0
"""Above and below a section, for the direction of the axis."""
RAYS = 32
ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES], axis=1)
RAY_STEPS_MM = np.arange(-5.0, 5.1)
"""Either side of the circle."""
WALL_SD_MM = 3.0
"""How far from the circle the wall is expected."""
HARMONICS = np.stack([ANGLES**0, np.cos(ANGLES), np.sin(ANGLES), np.cos(2 * ANGLES), np.sin(2 * ANGLES)], axis=1)
"""Changes of radius, of centre along x and y, and into an ellipse."""
HARMONIC_PAIRS = (HARMONICS[:, :, None] * HARMONICS[:, None]).reshape(RAYS, -1)
STIFFNESS = np.diag([1, 1, 1, 1.5, 1.5])
"""The circle resists each change as much as this many rays would."""


@dataclass(frozen=True, eq=False)
class Tube:
    centres: np.ndarray  # [slices, 3], upwards and STEP_MM apart
    radii: np.ndarray  # [slices, RAYS]

    @property
    def rings(self) -> np.ndarray:
        return self.centres[:, None] + self.radii[..., None] * DIRECTIONS

    @cached_property
    def surface(self) -> Surface:
        return Surface.of_rings(self.rings)

    def centre_at(self, z: np.ndarray) -> np.ndarray:
        return interpolate(z, self.centres[:, 2], self.centres)

    def ring_at(self, z: float) -> np.ndarray:
        return np.asarray(self.rings[np.abs(self.centres[:, 2] - z).argmin()])

    def diameter_at(self, z: float) -> float:
        """Of the circle with the area of a section across the axis, which a slice cuts at a slant."""
        below, above = self.centre_at(np.array([z - AXIS_MM, z + AXIS_MM]))
        radii = interpolate(z + STEP_MM * np.arange(-1, 2), self.centres[:, 2], self.radii)
        return float(2 * np.sqrt(np.mean(radii**2) * unit(above - below)[2]))


def _square(count: int) -> np.ndarray:
    """[count * count, 3] offsets within a slice, with x varying fastest."""
    y, x = (np.indices((count, count)).reshape(2, -1) - count // 2) * CELL_MM
    return np.stack([x, y, 0 * x], axis=1)


PATCH_MM, SHIFTS_MM = _square(PATCH), _square(SHIFTS)
SHIFT_COSTS = (SHIFT_COST * np.sum(SHIFTS_MM**2, axis=1)).astype(np.float32)[:, None, None]
UNEVEN_RADIUS_COSTS = UNEVEN_RADIUS_COST * np.log(RADII_MM / RADII_MM[:, None]) ** 2
SLOPE = differences(PATCH).astype(np.float32)
"""The matrix that takes central differences."""


@cache
def _circles() -> np.ndarray:
    """[shifts * radii, 3 * PATCH²]: weights that sum edges along x and y round each circle, and darkness within it."""
    side = PATCH + SHIFTS - 1
    x, y, _ = _square(side).T.reshape(3, side, side).astype(np.float32)
    distance = np.hypot(x, y) + np.float32(1e-6)
    depth = RADII_MM.astype(np.float32)[:, None, None] - distance
    rim, disc = (1 - np.abs(depth) / RIM_MM).clip(0), (depth / CELL_MM - 0.5).clip(0, 1)
    centred = np.stack([-rim * x / distance, -rim * y / distance, -DARKNESS_COST * disc, rim, rim, disc], axis=1)
    # Each shift sees one window of the centred circles, and is normalised by what lies in that window.
    windows = sliding_window_view(centred, (PATCH, PATCH), axis=(2, 3))[:, :, ::-1, ::-1].transpose(2, 3, 0, 1, 4, 5)
    weights = np.divide(windows[:, :, :, :3], windows[:, :, :, 3:].sum(axis=(4, 5), keepdims=True), order="C")
    return weights.reshape(-1, 3 * PATCH**2)


@lru_cache(maxsize=256)
def _along(count: int, sigma_mm: float) -> np.ndarray:
    """A matrix that smooths along the tube."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(count), np.arange(count)) * STEP_MM / sigma_mm) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


@lru_cache(maxsize=128)
def _sharing(count: int) -> np.ndarray:
    return np.sum([share * _along(count, reach_mm) for share, reach_mm in VOTES_SHARED], axis=0)


def _channels(xp: Any, hu: Array, blood: Array, dx: Array, dy: Array, *out: Array) -> None:
    seen = (hu != UNSEEN).astype(np.float32)
    strength = xp.sqrt(xp.hypot(dx, dy) + np.float32(FAINT_EDGE))
    out[0][...], out[1][...], out[2][...] = dx / strength * seen, dy / strength * seen, (1 - blood) * seen


def _votes(level: Level, guesses: np.ndarray) -> Array:
    """[shifts * radii, guesses]."""
    backend, count = level.backend, len(guesses)
    hu = level.around(backend.upload(guesses), backend.constant(PATCH_MM)).reshape(count, PATCH, PATCH)
    blood, slope = backend.constant(BLOOD).take(hu), backend.constant(SLOPE)
    channels = backend.xp.empty((count, 3, PATCH, PATCH), np.float32)
    backend.elementwise(_channels, hu, blood, blood @ slope.T, slope @ blood, *channels.swapaxes(0, 1))
    circles, channels = backend.constant(_circles()), channels.reshape(count, -1)
    # The circles outweigh the patches, so it is they that the cores share out.
    return in_chunks(lambda some: some @ channels.T, circles, circles.nbytes // len(circles) // 8, backend)


@dataclass(frozen=True)
class Circles:
    """The best circle of each radius on each slice of one tube. Tables are [slices, radii]."""

    guess: np.ndarray
    own_votes: np.ndarray
    votes: np.ndarray
    """With those that the slices nearby share."""
    shift: np.ndarray

    def chosen(self, usual_radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """The centre and radius on each slice."""
        costs = UNUSUAL_RADIUS_COST * np.log(RADII_MM / usual_radius_mm) ** 2
        costs += UNEVEN_RADIUS_COSTS[(self.own_votes - costs).sum(axis=0).argmax()]
        radius = (self.votes - costs).argmax(axis=1)
        shift, smooth = self.shift[np.arange(len(radius)), radius], _along(len(radius), CIRCLES_SMOOTHED_MM)
        return self.guess + smooth @ SHIFTS_MM[shift], smooth @ RADII_MM[radius]


def find_circles(level: Level, guesses: Sequence[np.ndarray]) -> list[Circles]:
    """For several tubes at once, each guessed at [slices, 3] centres."""
    backend, ends = level.backend, [0, *accumulate(map(len, guesses))]
    votes = _votes(level, np.concatenate(guesses)).reshape(SHIFTS**2, -1, ends[-1]) - backend.constant(SHIFT_COSTS)
    sharing, tubes = np.zeros((ends[-1], ends[-1]), np.float32), [slice(*pair) for pair in pairwise(ends)]
    for tube in tubes:
        sharing[tube, tube] = _sharing(tube.stop - tube.start).T
    shared = (votes.reshape(-1, ends[-1]) @ backend.upload(sharing)).reshape(votes.shape)
    tables = [backend.to_host(table).T for table in (votes.max(axis=0), shared.max(axis=0), shared.argmax(axis=0))]
    return [Circles(guess, *(table[tube] for table in tables)) for guess, tube in zip(guesses, tubes, strict=True)]


def _fall_weights() -> np.ndarray:
    """[steps, 2]: what a fall between two steps adds to a ray's weight, and to its pull outwards."""
    middle = RAY_STEPS_MM[1:] - 0.5
    return np.exp(-0.5 * (middle[:, None] / WALL_SD_MM) ** 2) * middle[:, None] ** np.arange(2)


FALL_WEIGHTS = _fall_weights()
RAY_STEPS = (RAY_STEPS_MM[:, None] * DIRECTIONS[:, None]).reshape(-1, 3)
RAY_DIRECTIONS = DIRECTIONS.repeat(len(RAY_STEPS_MM), axis=0)


def _outwards(xp: Any, radius: Array, direction: Array, step: Array) -> Array:
    return radius * direction + step


def _fall(xp: Any, inner: Array, outer: Array) -> Array:
    return xp.maximum(inner - outer, 0).astype(np.float64)


def _ellipses(level: Level, centres: np.ndarray, radius: np.ndarray) -> Tube:
    """Fit an ellipse to where rays leave the blood. Rays that meet no edge have no say."""
    backend, count = level.backend, len(centres)
    rays = backend.constant(RAY_DIRECTIONS), backend.constant(RAY_STEPS)
    offsets = backend.elementwise(_outwards, backend.upload(radius[:, None, None]), *rays)
    blood = backend.constant(BLOOD).take(level.around(backend.upload(centres), offsets)).reshape(count * RAYS, -1)
    sums = backend.elementwise(_fall, blood[:, :-1], blood[:, 1:]) @ backend.constant(FALL_WEIGHTS)
    sums = _along(count, RAYS_SMOOTHED_MM) @ backend.to_host(sums).reshape(count, -1)
    weight, pull = sums[:, ::2], sums[:, 1::2]
    normal = (weight @ HARMONIC_PAIRS).reshape(count, *STIFFNESS.shape) + STIFFNESS
    change = np.linalg.solve(normal, (pull @ HARMONICS)[..., None])[..., 0]
    centres = centres.copy()
    centres[:, :2] += change[:, 1:3]
    change[:, 1:3] = 0
    return Tube(centres, radius[:, None] + change @ HARMONICS.T)


def guess_along(guide: np.ndarray, beyond_mm: tuple[float, float]) -> np.ndarray:
    """A centre for each slice from `beyond_mm` below the guide's points to as far above them."""
    guide = guide[guide[:, 2].argsort()]
    z = np.arange(guide[0, 2] - beyond_mm[0], guide[-1, 2] + beyond_mm[1] + STEP_MM, STEP_MM)
    guess = interpolate(z, guide[:, 2], guide)
    guess[:, 2] = z
    return guess


def trace_tube(level: Level, circles: Circles, usual_radius_mm: float) -> Tube:
    return _ellipses(level, *circles.chosen(usual_radius_mm))


DESCENDING_BEYOND_MM, ASCENDING_BEYOND_MM = (9, 6), (6, 6)
ASCENDING_MM, DESCENDING_MM = 17.0, 12.5
"""Usual radii."""


def trace_aorta(level: Level, ascending_guide: np.ndarray, descending_guide: np.ndarray) -> tuple[Tube, Tube]:
    """The descending aorta is the easier to see, and says how wide the ascending one is likely to be."""
    guesses = guess_along(ascending_guide, ASCENDING_BEYOND_MM), guess_along(descending_guide, DESCENDING_BEYOND_MM)
    up, down = find_circles(level, guesses)
    descending = trace_tube(level, down, DESCENDING_MM)
    expected_mm = ASCENDING_MM * math.sqrt(median(descending.radii.ravel()) / DESCENDING_MM)
    return trace_tube(level, up, expected_mm), descending
