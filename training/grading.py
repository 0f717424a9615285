"""The vessel model card's table of measurement errors, on curved, oblique, noisy phantoms with exact truth."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from gpucad import VesselResult, analyze_vessels
from gpucad.simulate.vessels import Vessel, angiogram, curved, lumen_share, narrowed, oblique
from gpucad.vessels.model import VesselModel

FINE, COARSE = (0.3, 0.3, 0.3), (0.8, 0.5, 0.5)
DIAMETERS_MM, PERCENTS, POSES = (2, 4, 8), (30, 50, 70, 85), range(3)
HEALTHY_LENGTH_MM = 55
Narrowing = Callable[[Vessel, float, float, float], Vessel]
"""Of a vessel, at a distance along it, by a percentage, over a length."""


def analysed(vessel: Vessel, spacing: tuple[float, ...], pose: int, model: VesselModel) -> tuple[Vessel, VesselResult]:
    rng = np.random.default_rng(pose)
    turned = oblique([vessel], rng)
    return turned[0], analyze_vessels(angiogram(lumen_share(turned, spacing), rng), backend="cpu", model=model)


def gaussian(vessel: Vessel, at_mm: float, percent: float, length_mm: float) -> Vessel:
    """As wide at half its depth as the simulator's cosine."""
    depth = 0.5 ** ((vessel.arc - at_mm) / (length_mm / 4)) ** 2
    return replace(vessel, radius=vessel.radius * (1 - percent / 100 * depth))


def peaked(vessel: Vessel, at_mm: float, percent: float, length_mm: float) -> Vessel:
    """Two cones, whose point is the shape that blur hides most."""
    return replace(
        vessel, radius=vessel.radius * (1 - percent / 100 * (1 - 2 * np.abs(vessel.arc - at_mm) / length_mm).clip(0))
    )


def healthy_errors(model: VesselModel) -> Iterator[tuple[float, float, float]]:
    """Of the centreline and the diameter, in mm rms, and of the length in percent."""
    for diameter, pose in product(DIAMETERS_MM, POSES):
        vessel, result = analysed(curved(HEALTHY_LENGTH_MM, diameter), FINE, pose, model)
        tree = result.detail.tree
        off_axis = KDTree(vessel.points).query(tree.lines.points[tree.sections.reliable])[0]
        too_wide = tree.sections.diameter[tree.sections.reliable] - diameter
        length_error = 100 * abs(result.length_mm / HEALTHY_LENGTH_MM - 1)
        yield np.sqrt(np.mean(off_axis**2)), np.sqrt(np.mean(too_wide**2)), length_error


def grade_errors(
    narrow: Narrowing, spacing: tuple[float, ...], diameter: float, model: VesselModel
) -> Iterator[float | None]:
    """In points, or None where no stenosis is reported at the throat."""
    middle = 18 + 2 * diameter
    for percent, pose in product(PERCENTS, POSES):
        vessel, result = analysed(
            narrow(curved(2 * middle, diameter), middle, percent, 4 + diameter), spacing, pose, model
        )
        there = (f for f in result.findings if np.linalg.norm(f.point_mm - vessel.at(middle)) < 3)
        yield next((abs(f.figures["percent_stenosis"] - percent) for f in there if f.kind == "stenosis"), None)


def grading_figures(model: VesselModel) -> dict[str, str]:
    """The least and the most of each error in healthy vessels. Then the median and the worst error of each grade."""
    names, errors = (
        ("centreline_mm_rms", "diameter_mm_rms", "length_percent"),
        np.transpose(list(healthy_errors(model))),
    )
    figures = {name: f"{each.min():.3f} to {each.max():.3f}" for name, each in zip(names, errors, strict=True)}
    profiles: dict[str, Narrowing] = {"cosine": narrowed, "Gaussian": gaussian, "peaked": peaked}
    for (name, narrow), spacing, diameter in product(profiles.items(), (FINE, COARSE), DIAMETERS_MM):
        found = list(grade_errors(narrow, spacing, diameter, model))
        graded = [error for error in found if error is not None]
        missed = f", {len(found) - len(graded)} missed" * (len(graded) < len(found))
        figures[f"{name}, voxels {spacing[::-1]}, {diameter} mm"] = (
            f"{np.median(graded):.1f}; {max(graded):.1f}{missed}"
        )
    return figures
