"""All centrelines as one table of evenly spaced points, so that each step works on every branch at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solveh_banded

from gpucad.backends.tables import run_voxels
from gpucad.geometry import interpolate, norm, unit
from gpucad.graphs import components

MIN_POINTS = 4
THIRD_DIFFERENCE = (-1.0, 3.0, -3.0, 1.0)


@dataclass(frozen=True, eq=False)
class Lines:
    points: np.ndarray  # [n, 3]
    radius: np.ndarray  # [n], inscribed
    starts: np.ndarray  # [branches + 1]
    nodes: np.ndarray  # [branches, 2]

    @cached_property
    def branch(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.nodes)), np.diff(self.starts))

    @cached_property
    def ends(self) -> np.ndarray:
        """[branches, 2]: the first and last point of each."""
        return np.stack([self.starts[:-1], self.starts[1:] - 1], axis=1)

    @cached_property
    def degree(self) -> np.ndarray:
        """[branches, 2]: how many branches meet at each end. A ring on its own has 2."""
        return np.bincount(self.nodes.ravel())[self.nodes]

    @cached_property
    def piece(self) -> np.ndarray:
        """The connected piece of each branch."""
        return components(self.nodes.max() + 1, *self.nodes.T)[1][self.nodes[:, 0]]

    @cached_property
    def _running(self) -> np.ndarray:
        steps = norm(np.diff(self.points, axis=0))
        steps[self.starts[1:-1] - 1] = 1
        return np.concatenate([[0], np.cumsum(steps + 1e-9)])

    @cached_property
    def s(self) -> np.ndarray:
        """Distance along its branch."""
        return self._running - self._running[self.starts[:-1]][self.branch]

    @cached_property
    def length(self) -> np.ndarray:
        return self.s[self.ends[:, 1]]

    @cached_property
    def step(self) -> np.ndarray:
        """The spacing of each point's branch."""
        return (self.length / (np.diff(self.starts) - 1))[self.branch]

    @cached_property
    def from_ends(self) -> np.ndarray:
        return np.stack([self.s, self.length[self.branch] - self.s], axis=1)

    @cached_property
    def to_tip(self) -> np.ndarray:
        """Distance to a free end of its own branch, or infinity."""
        return np.asarray(np.where(self.degree[self.branch] == 1, self.from_ends, np.inf).min(axis=1))

    @cached_property
    def in_junction(self) -> np.ndarray:
        reach = self.radius[self.ends][self.branch] + 0.5 * self.radius[:, None]
        return np.asarray(np.any((self.degree[self.branch] > 2) & (self.from_ends < reach), axis=1))

    @cached_property
    def _own_ends(self) -> np.ndarray:
        return np.repeat(self.ends.T, np.diff(self.starts), axis=1)

    def shifted(self, by: np.ndarray | int) -> np.ndarray:
        """The point that many places along, held within its branch."""
        first, last = self._own_ends
        return np.asarray(np.minimum(np.maximum(np.arange(len(first)) + by, first), last))

    @cached_property
    def tangents(self) -> np.ndarray:
        return unit(self.points[self.shifted(1)] - self.points[self.shifted(-1)])

    def resampled(self, step_mm: float) -> "Lines":
        counts = np.maximum(np.rint(self.length / step_mm).astype(int) + 1, MIN_POINTS)
        place = run_voxels(0 * counts, counts) * np.repeat(self.length / (counts - 1), counts)
        rows = interpolate(
            place + np.repeat(self._running[self.starts[:-1]], counts),
            self._running,
            np.column_stack([self.points, self.radius]),
        )
        return Lines(rows[:, :3], rows[:, 3], np.cumsum([0, *counts]), self.nodes)

    def smoothed(self, targets: np.ndarray, weight: np.ndarray, reach_mm: np.ndarray) -> "Lines":
        """Points near `targets` with small third differences: a penalty that leaves bends as long as they are."""
        count = len(weight)
        within = self.branch[3:] == self.branch[:-3]
        stiffness = (reach_mm / self.step).clip(0.3, 12)[1:-2] ** 6 * within
        weight, joined = weight.copy(), self.ends[self.degree > 1]
        weight[joined] = 1e4
        targets = targets.copy()
        targets[joined] = self.points[joined]
        bands = np.zeros((4, count))
        bands[0] = weight
        for i, a in enumerate(THIRD_DIFFERENCE):
            for j, b in enumerate(THIRD_DIFFERENCE[i:]):
                bands[j, i : count - 3 + i] += a * b * stiffness
        middle = targets.mean(axis=0)
        points = middle + solveh_banded(bands, (targets - middle) * weight[:, None], lower=True, check_finite=False)
        points[joined] = self.points[joined]
        return replace(self, points=points)

    def subset(self, branches: np.ndarray, reverse: np.ndarray | None = None) -> tuple["Lines", np.ndarray]:
        """Some branches, those in `reverse` turned round, and the rows of their points here."""
        counts = np.diff(self.starts)[branches]
        rows, nodes = run_voxels(self.starts[branches], self.starts[branches + 1]), self.nodes[branches]
        if reverse is not None:
            rows = np.where(np.repeat(reverse, counts), np.repeat(self.ends[branches].sum(axis=1), counts) - rows, rows)
            nodes = np.where(reverse[:, None], nodes[:, ::-1], nodes)
        return Lines(self.points[rows], self.radius[rows], np.cumsum([0, *counts]), nodes), rows
