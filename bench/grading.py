"""The vessel model card's table of measurement errors, on curved, oblique, noisy phantoms with exact truth."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from gpucad import VesselResult, analyze_vessels
from gpucad.simulate.vessels import Vessel, angiogram, curved, lumen_share, narrowed, oblique

FINE, COARSE = (0.3, 0.3, 0.3), (0.8, 0.5, 0.5)
DIAMETERS_MM, PERCENTS, POSES = (2, 4, 8), (30, 50, 70, 85), range(3)
HEALTHY_LENGTH_MM = 55
Narrowing = Callable[[Vessel, float, float, float], Vessel]
"""Of a vessel, at a distance along it, by a percentage, over a length."""


def analysed(vessel: Vessel, spacing: tuple[float, ...], pose: int) -> tuple[Vessel, VesselResult]:
    rng = np.random.default_rng(pose)
    turned = oblique([vessel], rng)
    return turned[0], analyze_vessels(angiogram(lumen_share(turned, spacing), rng), backend="cpu")


def gaussian(vessel: Vessel, at_mm: float, percent: float, length_mm: float) -> Vessel:
    """As wide at half its depth as the simulator's cosine, which is also the profile that grading fits."""
    depth = 0.5 ** ((vessel.arc - at_mm) / (length_mm / 4)) ** 2
    return replace(vessel, radius=vessel.radius * (1 - percent / 100 * depth))


def healthy_errors() -> Iterator[tuple[float, float, float]]:
    """Of the centreline and the diameter, in mm rms, and of the length in percent."""
    for diameter, pose in product(DIAMETERS_MM, POSES):
        vessel, result = analysed(curved(HEALTHY_LENGTH_MM, diameter), FINE, pose)
        tree = result.detail.tree
        off_axis = KDTree(vessel.points).query(tree.lines.points[tree.sections.reliable])[0]
        too_wide = tree.sections.diameter[tree.sections.reliable] - diameter
        length_error = 100 * abs(result.length_mm / HEALTHY_LENGTH_MM - 1)
        yield np.sqrt(np.mean(off_axis**2)), np.sqrt(np.mean(too_wide**2)), length_error


def grade_errors(narrow: Narrowing, spacing: tuple[float, ...], diameter: float) -> Iterator[float | None]:
    """In points, or None where no stenosis is reported at the throat."""
    middle = 18 + 2 * diameter
    for percent, pose in product(PERCENTS, POSES):
        vessel, result = analysed(narrow(curved(2 * middle, diameter), middle, percent, 4 + diameter), spacing, pose)
        there = (f for f in result.findings if np.linalg.norm(f.point_mm - vessel.at(middle)) < 3)
        yield next((abs(f.figures["percent_stenosis"] - percent) for f in there if f.kind == "stenosis"), None)


def main() -> None:
    names = "Centreline, mm rms", "Diameter, mm rms", "Length, %"
    for name, errors in zip(names, np.transpose(list(healthy_errors())), strict=True):
        print(f"| {name} | {errors.min():.3f} to {errors.max():.3f} |")
    profiles: dict[str, Narrowing] = {"Cosine": narrowed, "Gaussian": gaussian}
    for (name, narrow), spacing in product(profiles.items(), (FINE, COARSE)):
        cells = []
        for diameter in DIAMETERS_MM:
            found = list(grade_errors(narrow, spacing, diameter))
            graded = [error for error in found if error is not None]
            missed = f", {len(found) - len(graded)} missed" * (len(graded) < len(found))
            cells.append(f"{np.median(graded):.1f}; {max(graded):.1f}{missed}")
        print(f"| {name} | {' x '.join(map(str, spacing[::-1]))} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
