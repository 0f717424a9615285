"""The tree as it would be with no aneurysm: each vessel that goes through, swept at its healthy radius."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from gpucad.geometry import norm
from gpucad.vessels.measure.routes import Routes

SAMPLES, REACH_WIDTHS, REACH_MM = 9, 2.2, 7.0
"""A side's usual calibre is its median over this reach, so a sac must fill less than half of it."""
SLACK = 1.08
"""A healthy vessel swells by this much."""
MAX_STEP = 2.5
"""Nor is a vessel so many times as wide as all that it leads to. A sac that gives off a twig is."""
SWOLLEN = 1.08
"""Against the tube. A sac draws such a section's middle towards it, so the axis is carried across from either side."""
SPACING_MM, SPACING_RADII = 1.0, 0.45
"""Between balls, at least. A tube's wall then dips by under 3% of its radius."""


@dataclass(frozen=True, eq=False)
class Tubes:
    """Balls along the centrelines. A radius of 0 is no tube."""

    points: np.ndarray
    rows: np.ndarray
    narrow: np.ndarray
    """The radius that both sides bear out. A bifurcation's bulb is left outside it, and so is any sac."""
    wide: np.ndarray
    """The radius that either side bears out, if the vessel goes on both ways. It explains most healthy lumen."""

    @classmethod
    def of(cls, routes: Routes) -> "Tubes":
        lines = routes.lines
        spacing = np.cumsum(lines.step / (SPACING_RADII * lines.radius).clip(SPACING_MM)).astype(int)
        rows = np.union1d(np.flatnonzero(np.diff(spacing, prepend=-1)), lines.ends)
        own = routes.calibre[rows]
        walk = routes.walk(rows, REACH_WIDTHS * own + REACH_MM, SAMPLES)
        seen = routes.calibre[walk.rows] * (walk.is_real | walk.goes_on[..., None])
        sides = np.sort(seen, axis=-1)[..., SAMPLES // 2]
        narrow, wide = (np.minimum(own, SLACK * side) / 2 for side in (sides.min(axis=0), sides.max(axis=0)))
        wide = np.minimum(wide, np.where(narrow > 0, MAX_STEP * narrow, wide))
        through = routes.throughness.reshape(-1, 2).min(axis=1)[lines.branch[rows]] >= 1
        size = np.maximum(np.sqrt(routes.diameter * routes.widest), routes.ball_diameter)[rows]
        is_swollen = np.convolve(size > SWOLLEN * 2 * wide, np.ones(3))[1:-1] > 0
        is_swollen = np.interp(np.arange(len(lines.radius)), rows, is_swollen) > 0.5
        axis = lines.smoothed(lines.points, np.where(is_swollen, 1e-4, 1), 2 * lines.step).points
        moved = axis[rows] - lines.points[rows]
        # No axis is moved so far that its tube would leave the lumen.
        moved *= np.minimum(1, (2 * (size / 2 - wide)).clip(0) / norm(moved).clip(1e-9))[:, None]
        return cls(lines.points[rows] + moved, rows, narrow, wide * (through | (narrow > 0)))

    @cached_property
    def _search(self) -> KDTree:
        return KDTree(self.points)

    def off_axis_mm(self, routes: Routes) -> np.ndarray:
        """How far the centreline lies from the tubes' axis, at each of its points."""
        points = routes.lines.points
        return np.asarray(np.interp(np.arange(len(points)), self.rows, norm(self.points - points[self.rows])))

    def near(self, points: np.ndarray, count: int) -> np.ndarray:
        """[points, count]: the nearest balls."""
        return np.asarray(self._search.query(points, np.arange(min(count, len(self.rows))) + 1)[1])

    def outside(self, points: np.ndarray, near: np.ndarray) -> np.ndarray:
        """[2, n, m]: how far [n, m, 3] points lie outside the narrow tubes and the wide ones, of each row's `near`."""
        origin = points[:, :1]
        own, balls = (points - origin).astype("f4"), (self.points[near] - origin).astype("f4")
        squared = np.sum(balls**2, axis=2)[..., None] - 2 * balls @ own.transpose(0, 2, 1) + (norm(own) ** 2)[:, None]
        distance = np.sqrt(squared.clip(0, out=squared), out=squared)  # [n, near, m]
        radii = (np.where(radius > 0, radius, -1e3).astype("f4")[near, None] for radius in (self.narrow, self.wide))
        return np.array([(distance - radius).min(axis=1) for radius in radii])
