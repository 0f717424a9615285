"""Vessel phantoms with exact truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from gpucad.geometry import across, arc_lengths, resample, unit
from gpucad.scan import Scan, ScanInfo, axial_affine, transform

STEP_MM = 0.05
SUBSAMPLES = 3


@dataclass(frozen=True)
class Vessel:
    """A tube round a finely sampled axis. One of a single point is a ball."""

    points: np.ndarray
    radius: np.ndarray
    flat_ends: tuple[bool, bool] = (True, True)
    elongation: float = 1.0
    """Its sections are this much wider along z than `radius`, and as much narrower across."""

    @property
    def arc(self) -> np.ndarray:
        return arc_lengths(self.points)

    def at(self, s_mm: float) -> np.ndarray:
        return self.points[np.searchsorted(self.arc, s_mm)]

    def turned(self, rotation: np.ndarray) -> "Vessel":
        return replace(self, points=self.points @ rotation.T)


def narrowing(offset_mm: np.ndarray, length_mm: np.ndarray | float, plateau: np.ndarray | float) -> np.ndarray:
    """1 in a lesion's throat and 0 beyond its ends, with cosine shoulders.

    `plateau` is the throat's share of the length.
    """
    return 0.5 + 0.5 * np.cos(np.pi * ((np.abs(2 * offset_mm / length_mm) - plateau) / (1 - plateau)).clip(0, 1))


def narrowed(
    vessel: Vessel, at_mm: float, percent: float, length_mm: float, eccentricity: float = 0.0, plateau: float = 0.0
) -> Vessel:
    """An `eccentricity` of 1 leaves one wall straight. A negative `percent` widens."""
    lost = vessel.radius * percent / 100 * narrowing(vessel.arc - at_mm, length_mm, plateau)
    side = across(unit(vessel.at(at_mm + 0.5) - vessel.at(at_mm - 0.5)))[0]
    return replace(vessel, points=vessel.points + eccentricity * lost[:, None] * side, radius=vessel.radius - lost)


def curved(
    length_mm: float,
    diameter_mm: float,
    end_diameter_mm: float | None = None,
    bend_mm: float = 25.0,
    pitch: float = 0.3,
) -> Vessel:
    """Part of a helix, whose radius is `bend_mm`."""
    s = np.linspace(0, length_mm, round(length_mm / STEP_MM) + 1)
    angle = (s - length_mm / 2) / (bend_mm * np.hypot(1, pitch))
    points = bend_mm * np.stack([np.sin(angle), np.cos(angle) - 1, pitch * angle], axis=1)
    return Vessel(points, np.linspace(diameter_mm, end_diameter_mm or diameter_mm, len(s)) / 2)


def ball(centre: np.ndarray, diameter_mm: float) -> Vessel:
    return Vessel(np.array([centre], float), np.array([diameter_mm / 2]), (False, False))


def branching(
    rng: np.random.Generator,
    diameter_mm: float = 5.0,
    exponent: float = 3.0,
    generations: int = 2,
    taper: float = 0.0,
    length: float = 6.0,
) -> list[Vessel]:
    """A tree, parents first, in which every bifurcation obeys Murray's law with `exponent`.

    `length` is in diameters.
    """
    vessels: list[Vessel] = []
    growing = [(np.zeros(3), np.array([0.0, 0, 1]), np.array([1.0, 0, 0]), diameter_mm, 0)]
    for start, heading, side, diameter, generation in growing:
        t = np.linspace(0, 1, 60)[:, None]
        reach = length * diameter * rng.uniform(0.85, 1.2)
        sway = rng.normal(0, 0.07, (2, 2)) @ across(heading)
        line = start + reach * (t * heading + t**2 * sway[0] + np.sin(np.pi * t) ** 2 * sway[1])
        points = resample(line, round(reach / STEP_MM))
        last = diameter * (1 - taper)
        vessels.append(
            Vessel(points, np.linspace(diameter, last, len(points)) / 2, (generation == 0, generation == generations))
        )
        if generation < generations:
            share, onward = rng.uniform(0.3, 0.5), unit(points[-1] - points[-20])
            side = unit(np.cross(onward, side))
            for part, sign in ((1 - share, 1), (share, -1)):
                turn = np.radians(rng.uniform(20, 30) + 40 * (1 - part))
                growing.append(
                    (
                        points[-1],
                        np.cos(turn) * onward + sign * np.sin(turn) * side,
                        side,
                        last * part ** (1 / exponent),
                        generation + 1,
                    )
                )
    return vessels


def _depth(vessel: Vessel, points: np.ndarray, reach_mm: float) -> np.ndarray:
    """About how far inside the vessel each point lies, and exactly 0 on its wall."""
    stretch = (
        np.array([vessel.elongation, vessel.elongation, 1 / vessel.elongation])
        if vessel.elongation != 1
        else np.ones(3)
    )
    if len(vessel.points) == 1:
        return vessel.radius[0] - np.linalg.norm(points - vessel.points[0], axis=1)
    coarse = (
        KDTree(vessel.points[::8])
        .query(points, distance_upper_bound=reach_mm)[1]
        .clip(max=(len(vessel.points) - 1) // 8)
        * 8
    )
    tangents = unit(np.gradient(vessel.points, axis=0))
    arc = vessel.arc
    nearest = np.searchsorted(
        arc, arc[coarse] + np.sum((points - vessel.points[coarse]) * tangents[coarse], axis=1)
    ).clip(max=len(arc) - 1)
    away = points - vessel.points[nearest]
    along = np.sum(away * tangents[nearest], axis=1)
    depth = vessel.radius[nearest] - np.linalg.norm(away * stretch, axis=1)
    for flat, end, sign in zip(vessel.flat_ends, (0, len(arc) - 1), (1, -1), strict=True):
        if flat:
            depth = np.where(
                np.abs(nearest - end) < 20, np.minimum(depth, sign * (arc[nearest] - arc[end] + along)), depth
            )
    return depth


def lumen_share(
    vessels: Sequence[Vessel],
    spacing_zyx: Sequence[float],
    margin_mm: float = 4.0,
    shape: tuple[int, int, int] | None = None,
) -> Scan:
    """Each voxel's share of lumen, 0 to 1, on a grid that holds the vessels with a margin, or on
    one of `shape` round them.
    """
    spacing, every = np.array(spacing_zyx), np.vstack([vessel.points for vessel in vessels])
    room = margin_mm + max(vessel.radius.max() * vessel.elongation for vessel in vessels)
    size = np.array(shape or np.ceil((np.ptp(every, axis=0)[::-1] + 2 * room) / spacing).astype(int))
    affine = axial_affine(spacing, (every.min(axis=0) + every.max(axis=0)) / 2 - (spacing * (size - 1) / 2)[::-1])
    share, edge = np.zeros(size, np.float32), np.linalg.norm(spacing)
    spots = ((np.indices([SUBSAMPLES] * 3).reshape(3, -1).T + 0.5) / SUBSAMPLES - 0.5) @ affine[:3, :3].T
    near = []
    for vessel in vessels:
        reach = vessel.radius.max() * vessel.elongation + edge
        marks = np.zeros(size, bool)
        for centre in np.rint(
            transform(np.linalg.inv(affine), np.vstack([vessel.points[::20], vessel.points[-1]]))
        ).astype(int):
            pad = np.ceil((reach + 0.5) / spacing).astype(int)
            marks[tuple(map(slice, (centre - pad).clip(0), (centre + pad + 1).clip(0)))] = True
        cells = np.argwhere(marks)
        depth = _depth(vessel, transform(affine, cells), reach + 1)
        share[tuple(cells[depth > edge].T)] = 1
        near.append((vessel, cells[np.abs(depth) <= edge], reach + edge + 1))
    for vessel, cells, reach in near:
        depth = _depth(vessel, (transform(affine, cells)[:, None] + spots).reshape(-1, 3), reach).reshape(
            len(cells), -1
        )
        inside = (0.5 + depth * SUBSAMPLES / spacing.mean()).clip(0, 1).mean(axis=1)
        share[tuple(cells.T)] = np.maximum(share[tuple(cells.T)], inside)
    return Scan(share, affine)


def angiogram(
    share: Scan,
    rng: np.random.Generator,
    *,
    blur: float = 0.7,
    noise: float = 0.03,
    background: float = 40.0,
    lumen: float = 440.0,
    skull: bool = False,
) -> Scan:
    """The lumen as a scanner shows it.

    `blur` is in voxels and `noise` a share of the contrast. A `skull` comes with air outside.
    """
    values = np.full(share.voxels.shape, background, np.float32)
    if skull:
        z, y, x = np.ix_(*(np.linspace(-1, 1, side, dtype=np.float32) for side in values.shape))
        outward = (z**4 + y**4 + x**4) ** 0.25
        values[outward > 0.82], values[outward > 0.93] = 1300, -1000
    values += share.voxels * (lumen - values)
    values = ndimage.gaussian_filter(values, blur) + np.float32(noise * (lumen - background)) * rng.standard_normal(
        values.shape, np.float32
    )
    return Scan(np.rint(values).astype(np.int16), share.affine, ScanInfo(source="simulated angiogram"))


def oblique(vessels: Sequence[Vessel], rng: np.random.Generator) -> list[Vessel]:
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return [vessel.turned(rotation) for vessel in vessels]


def diseased_tree(seed: int = 0, generations: int = 3) -> tuple[list[Vessel], dict[str, np.ndarray]]:
    """A tree with a 60% stenosis and an aneurysm at its first bifurcation, and where they are."""
    vessels = branching(np.random.default_rng(seed), 4.5, 2.6, generations, length=5.5)
    vessels[1] = narrowed(vessels[1], vessels[1].arc[-1] / 2, 60, 8, eccentricity=0.5)
    sac = vessels[0].points[-1] + 4.2 * unit(np.cross(*(child.points[200] - child.points[0] for child in vessels[1:3])))
    return [*vessels, ball(sac, 6.0)], {"stenosis": vessels[1].at(vessels[1].arc[-1] / 2), "aneurysm": sac}
