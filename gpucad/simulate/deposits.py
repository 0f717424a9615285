"""Shapes of calcium and metal in and round a heart, as chains of blobs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucad.calcium.anatomy.aorta import Tube
from gpucad.calcium.anatomy.landmarks import ARTERY_OF_COURSE, ROWS, centre_of, heart_rings, mitral_ring
from gpucad.calcium.anatomy.surface import Surface
from gpucad.geometry import arc_lengths, interpolate, resample, unit

# For each course: its share of plaques, the mean distance of one from its start, its radius there, and its motion.
COURSES = {
    "LM": (0.09, 20.0, 2.1, 0.5),
    "LAD": (0.27, 32.0, 1.8, 0.6),
    "D1": (0.08, 14.0, 1.1, 0.6),
    "LCX": (0.18, 30.0, 1.6, 0.8),
    "OM1": (0.05, 14.0, 1.1, 0.8),
    "RCA": (0.29, 75.0, 1.8, 1.3),
    "PDA": (0.04, 16.0, 1.0, 0.6),
}


@dataclass(frozen=True)
class Heart:
    """Where things truly lie, in the frame of the scan that receives the deposits."""

    shape: np.ndarray
    courses: dict[str, np.ndarray]
    ascending: Tube
    descending: Tube

    @cached_property
    def sac(self) -> Surface:
        return Surface.of_rings(heart_rings(self.shape))

    def clearance(self, points: np.ndarray) -> np.ndarray:
        """Each point's distance from the nearest coronary course."""
        line = np.vstack([resample(course, 60) for course in self.courses.values()])
        return np.linalg.norm(points[:, None] - line, axis=2).min(axis=1)


@dataclass(frozen=True)
class Deposit:
    label: str
    centres: np.ndarray  # [blobs, 3]
    axes: np.ndarray  # [blobs, 3, 3]: each ellipsoid's semi-axes, as rows
    hu: np.ndarray  # [blobs], above tissue, before blurring
    mobility: float
    """How far it moves with the heartbeat, against the scan's general motion."""


def frames_of(along: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Orthonormal rows: `along`, the direction nearest to `towards` across it, and the third."""
    along = unit(along)
    across = unit(towards - along * np.sum(towards * along, axis=-1, keepdims=True))
    return np.stack([along, across, np.cross(along, across)], axis=-2)


def densities(count: int, rng: np.random.Generator, low: float = 260, high: float = 1400) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high)) + rng.normal(0, 0.25, count))


def _another_branch(heart: Heart, name: str, rng: np.random.Generator) -> np.ndarray:
    """A diagonal or marginal that leaves its parent elsewhere, at the same depth under the pericardium."""
    line, parent = heart.courses[name], heart.courses[ARTERY_OF_COURSE[name]]
    arc = arc_lengths(parent)
    moved = line - line[0] + interpolate(rng.uniform(0, 0.6 * arc[-1], 1), arc, parent)
    depth = heart.sac.nearest(line)[0]
    freedom = (arc_lengths(line) / 10).clip(0, 1)[:, None]
    for _ in range(2):
        now, outward = heart.sac.nearest(moved)
        moved = moved + freedom * (depth - now)[:, None] * outward
    return moved


def plaque(heart: Heart, rng: np.random.Generator, burden: float, course: str | None = None) -> Deposit:
    """Calcium in a coronary's wall: a speck at a `burden` of 0, a long or encircling plate at 1."""
    name = course or str(rng.choice(list(COURSES), p=[facts[0] for facts in COURSES.values()]))
    _, reach, radius, mobility = COURSES[name]
    line = _another_branch(heart, name, rng) if name in ("D1", "OM1") and rng.random() < 0.7 else heart.courses[name]
    arc = arc_lengths(line)
    length = min(np.exp(rng.normal(0.7 + 2.0 * burden, 0.7)), 0.8 * arc[-1], 45)
    clear = 2.0 if name in ("LM", "RCA") else 0.5  # The first millimetres of these are the aorta's wall.
    start = clear + rng.exponential(reach) % max(arc[-1] - length - clear, 0.1)
    count = max(1, round(length / 1.8 * rng.uniform(1, 1 + burden)))
    at = start + np.sort(rng.uniform(0, length, count))
    centres = interpolate(at, arc, line)
    side = rng.normal(0, 1, 3) + rng.normal(0, rng.uniform(0.2, 0.5 + 1.5 * burden), (count, 3))
    frames = frames_of(interpolate(at + 2, arc, line) - interpolate(at - 2, arc, line), side)
    radii = radius * rng.uniform(0.8, 1.25) * (1 - 0.4 * at / arc[-1])[:, None]
    sizes = rng.uniform([1.0, 0.6, 0.8], [2.2, 1.1, 1.5], (count, 3)) * (0.9 + 0.4 * burden * rng.random())
    centres = centres + 0.7 * radii * frames[:, 1] + rng.normal(0, 0.6, 3) * (name != "LM")
    hu = densities(count, rng, 300 + 120 * burden, 1400)
    return Deposit(ARTERY_OF_COURSE[name], centres, frames * sizes[..., None], hu, mobility)


def clear_of_arteries(deposit: Deposit, heart: Heart, gap_mm: float) -> Deposit:
    kept = heart.clearance(deposit.centres) > gap_mm
    return Deposit(deposit.label, deposit.centres[kept], deposit.axes[kept], deposit.hu[kept], deposit.mobility)


def aortic_plaque(heart: Heart, rng: np.random.Generator, burden: float, site: str) -> Deposit:
    """A plate in the wall of the `root`, near an `ostium`, or in the `ascending` or `descending` aorta."""
    tube = heart.descending if site == "descending" else heart.ascending
    rings = tube.rings
    level, ray = rng.uniform(0, len(rings) - 1), rng.uniform(0, rings.shape[1])
    if site in ("root", "ostium"):
        ostium = heart.courses[str(rng.choice(["LM", "RCA"]))][0]
        nearest = np.unravel_index(np.linalg.norm(rings - ostium, axis=2).argmin(), rings.shape[:2])
        level, ray = nearest[0] + rng.normal(0.5, 1.5), nearest[1] + rng.normal(0, 2) if site == "ostium" else ray
    count = max(1, round(np.exp(rng.normal(0.4 + 2.4 * burden, 0.7))))
    spread = np.sqrt(count) * rng.uniform([0.1, 0.15], [0.5, 0.7])
    levels = np.rint(level + rng.normal(0, spread[0], count)).clip(0, len(rings) - 1).astype(int)
    rays = (ray + rng.normal(0, spread[1], count)) % rings.shape[1]
    left, right = (rings[levels, (rays.astype(int) + step) % rings.shape[1]] for step in (0, 1))
    frames = frames_of(right - left, left - tube.centres[levels])
    centres = left + (rays % 1)[:, None] * (right - left) - rng.normal(0.7, 0.6) * frames[:, 1]
    centres[:, 2] += rng.uniform(-1.5, 1.5, count)
    sizes = rng.uniform([1.3, 0.6, 1.3], [3.0, 1.2 + 0.6 * burden, 3.0], (count, 3))
    deposit = Deposit(
        "aorta", centres, frames * sizes[..., None], densities(count, rng), 0.15 if site == "descending" else 0.6
    )
    return clear_of_arteries(deposit, heart, 3.0)


def _lumps(label: str, centres: np.ndarray, size_mm: float, rng: np.random.Generator, mobility: float) -> Deposit:
    frames = frames_of(*rng.normal(0, 1, (2, len(centres), 3)))
    sizes = size_mm * rng.uniform(0.6, 1.4, (len(centres), 3, 1))
    return Deposit(label, centres, frames * sizes, densities(len(centres), rng), mobility)


def valve_calcium(heart: Heart, rng: np.random.Generator, burden: float) -> Deposit:
    """Nodules on the aortic cusps and annulus."""
    valve = heart.shape[ROWS["aortic_valve"]][0]
    frame = frames_of(heart.shape[ROWS["apex"]][0] - valve - [0, 0, 60], rng.normal(0, 1, 3))
    seeds = rng.normal(0, [2.5, 7, 7], (rng.integers(1, int(2 + 4 * burden)), 3)).clip(-13, 13)
    centres = np.repeat(seeds, rng.integers(1, int(2 + 5 * burden), len(seeds)), axis=0)
    centres = valve + (centres + rng.normal(0, 1.8, centres.shape)) @ frame
    return clear_of_arteries(_lumps("aortic_valve", centres, rng.uniform(1.1, 1.6 + burden), rng, 0.8), heart, 6.0)


def mitral_calcium(heart: Heart, rng: np.random.Generator, burden: float) -> Deposit:
    """A bar along the annulus, most often its posterior part, close to the circumflex."""
    ring = mitral_ring(heart.shape, 64)
    count = max(1, round(np.exp(rng.normal(0.6 + 2.4 * burden, 0.6))))
    middle = rng.normal(23, 9) if rng.random() < 0.8 else rng.uniform(0, 64)
    centres = ring[np.rint(middle + rng.uniform(-0.5, 0.5, count) * min(count, 34)).astype(int) % 64]
    centres = centres + rng.normal(0, 1.8, 3) + rng.normal(0, 0.6 + burden, centres.shape)
    size = rng.uniform(1.1, 1.8 + 2.2 * burden)
    return clear_of_arteries(_lumps("mitral", centres, size, rng, 0.8), heart, 4.5 + size)


def node(heart: Heart, rng: np.random.Generator) -> Deposit:
    """A calcified node, granuloma or piece of airway just outside the sac, most often behind and above."""
    surface, centre = heart.shape[ROWS["heart"]], centre_of(heart.shape)
    liking = np.exp((surface - centre) @ [0, 0.02, 0.02])
    spot = surface[rng.choice(len(surface), p=liking / liking.sum())] + rng.normal(0, 2, 3)
    size = np.exp(rng.normal(0.4, 0.4))
    spot += unit(spot - centre) * (size + rng.uniform(3, 12))
    centres = spot + rng.normal(0, size, (rng.integers(1, 6), 3))
    return clear_of_arteries(_lumps("other", centres, size, rng, 0.1), heart, 9.0)


def deep_calcium(heart: Heart, rng: np.random.Generator) -> Deposit:
    """Calcium of a papillary muscle, an old infarct or a thrombus."""
    surface, centre = heart.shape[ROWS["heart"]], centre_of(heart.shape)
    spot = centre + rng.uniform(0.1, 0.78) * (surface[rng.integers(len(surface))] - centre)
    centres = spot + rng.normal(0, 2, (rng.integers(1, 6), 3))
    return clear_of_arteries(_lumps("other", centres, rng.uniform(1, 2.2), rng, 0.8), heart, 12.0)


def lead(heart: Heart, rng: np.random.Generator) -> Deposit:
    """A pacing lead or catheter from the vena cava into the right heart."""
    centre, apex = centre_of(heart.shape), heart.shape[ROWS["apex"]][0]
    cava = heart.ascending.centres[-2] + [-22, 12, 0]
    atrium = np.array([cava[0] + 2, cava[1] - 6, centre[2] - 8])
    stops = np.array(
        [cava + np.array([0, 0, 30]), cava, atrium, (atrium + apex) / 2 - [0, 0, 14], apex + np.array([-24, -2, -4])]
    )
    stops = (stops + rng.normal(0, 3, stops.shape))[: rng.integers(3, 6)]
    centres = resample(stops, round(arc_lengths(stops)[-1] / 1.2))
    axes = np.broadcast_to(np.eye(3) * rng.uniform(0.9, 1.3), (len(centres), 3, 3))
    return clear_of_arteries(
        Deposit("metal", centres, axes, np.full(len(centres), rng.uniform(800, 6000)), 0.8), heart, 7.0
    )
