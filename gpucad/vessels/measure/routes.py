"""The way that each vessel goes on through its junctions, and its calibre along that way.

A route takes no notice of the roots, so a wrong guess at an inlet changes no finding.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucad.backends.tables import run_voxels
from gpucad.geometry import norm, unit
from gpucad.vessels.centreline.polylines import Lines

MAX_OVAL = 1.2
"""A healthy lumen's diameter is at most this many times its narrowest width. Two fused vessels' is more."""
BALL_SHORTFALL_VOXELS = 0.9
"""How much narrower than its vessel an inscribed ball is, in a grid of voxels."""
FAR_MM, FAR_JUNCTIONS = 80.0, 10
"""A vessel that is followed for so far, or through so many junctions, goes on."""
STUB_WIDTHS, STUB_MM = 2.0, 4.0
"""A blind way that is shorter than so many of its widths, and this much more, may be a sac or a spur."""
SIDE_BRANCH = 0.45
"""A vessel keeps its calibre past a branch that is less than this share as wide: by Murray's law it loses about 3%."""
CHANGE = 1 << 32
TURN_COST = 0.25
"""The share of its width that a way on forfeits for each right angle that it turns."""


@dataclass(frozen=True)
class Walk:
    """[2, starts, samples]: the points met going back along a branch and forwards, the start left out."""

    rows: np.ndarray
    distance_mm: np.ndarray
    is_real: np.ndarray
    """False past a free end, where the last point repeats."""
    is_own: np.ndarray
    """False past a junction at which the calibre changes."""
    goes_on: np.ndarray
    """[2, starts]: whether the vessel is known to go on beyond the last real point."""

    def of(self, starts: np.ndarray) -> "Walk":
        return Walk(*(column[:, starts] for column in vars(self).values()))

    def unbroken(self, holds: np.ndarray) -> np.ndarray:
        """The samples up to the first at which something no longer holds."""
        return np.asarray(np.minimum.accumulate(holds & self.is_real, axis=-1))

    def reach_mm(self, samples: np.ndarray) -> np.ndarray:
        """[2, starts]: the distance to the last of some samples."""
        return np.asarray(np.max(self.distance_mm * samples, axis=-1))

    def share(self, starts: np.ndarray, flags: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """[starts]: the share of the start and some samples that are flagged."""
        flagged = flags[starts] + np.sum(flags[self.rows] & samples, axis=(0, 2))
        return np.asarray(flagged / (1 + samples.sum(axis=(0, 2))))

    def rows_with(self, starts: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """[starts, n]: the start and some samples, with the start again in place of the others."""
        return np.column_stack([starts, *np.where(samples, self.rows, starts[:, None])])


@dataclass(frozen=True, eq=False)
class Routes:
    """A way is a branch with a direction: `2 * branch` runs backwards along it, and the next number forwards."""

    lines: Lines
    diameter: np.ndarray
    narrowest: np.ndarray
    widest: np.ndarray
    """The callipers of each section."""
    reliable: np.ndarray
    is_round: np.ndarray
    is_whole: np.ndarray
    goes_on: np.ndarray
    """By node."""
    to_cut_mm: np.ndarray
    voxel_mm: float
    is_mask: bool
    """A mask's thin vessels are a voxel or two, and so come and go. Grey values show far finer changes."""

    @cached_property
    def step_mm(self) -> float:
        return float(np.median(self.lines.step))

    @cached_property
    def is_sound(self) -> np.ndarray:
        """Whether a section shows one vessel's size, though it may touch another."""
        return np.asarray(self.is_round & self.is_whole & ~self.lines.in_junction)

    @cached_property
    def ball_diameter(self) -> np.ndarray:
        return np.asarray(2 * self.lines.radius + BALL_SHORTFALL_VOXELS * self.voxel_mm)

    @cached_property
    def calibre(self) -> np.ndarray:
        """The diameter of the round tube at each point: its section's, or its ball's where that is not sound."""
        return np.where(self.is_sound, np.minimum(self.diameter, MAX_OVAL * self.narrowest), self.ball_diameter)

    @cached_property
    def girth(self) -> np.ndarray:
        """By branch: the upper quartile of its calibre outside junctions, which a stenosis hardly lowers."""
        lines = self.lines
        order = np.lexsort((self.calibre, lines.in_junction, lines.branch))
        outside = np.bincount(lines.branch, ~lines.in_junction).astype(int)
        return np.asarray(self.calibre[order[lines.starts[:-1] + 3 * outside // 4]])

    @cached_property
    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a way and one that leaves the node where it arrives, other than itself turned round."""
        arrives = self.lines.nodes.ravel()
        order = np.argsort(arrives, kind="stable")
        first, stop = (np.searchsorted(arrives[order], arrives, side) for side in ("left", "right"))
        way, other = np.repeat(np.arange(len(arrives)), stop - first), order[run_voxels(first, stop)]
        return way[way != other], other[way != other] ^ 1

    @cached_property
    def reach_mm(self) -> np.ndarray:
        """By way: how far it can be followed from its start."""
        (way, onward), length = self._turns, np.repeat(self.lines.length, 2)
        reach = length + FAR_MM * self.goes_on[self.lines.nodes.ravel()]
        for _ in range(FAR_JUNCTIONS):
            np.maximum.at(reach, way, length[way] + reach[onward])
        return np.asarray(reach.clip(max=FAR_MM + length))

    @cached_property
    def throughness(self) -> np.ndarray:
        """By way: 1 for a vessel, and less for a stub."""
        junction_radius = self.lines.radius[self.lines.ends[:, ::-1].ravel()]
        return np.asarray(
            ((self.reach_mm - junction_radius) / (STUB_WIDTHS * np.repeat(self.girth, 2) + STUB_MM)).clip(0, 1)
        )

    @cached_property
    def _onward(self) -> tuple[np.ndarray, np.ndarray]:
        """By way: the one that it goes on in, or -1; and whether the calibre changes there."""
        lines, (way, onward) = self.lines, self._turns
        inside = np.rint((2 * lines.radius[lines.ends] + 1) / self.step_mm).astype(int) * [1, -1]
        behind = (lines.ends + inside).clip(lines.ends[:, :1], lines.ends[:, 1:])
        heading = unit(lines.points[lines.ends] - lines.points[behind]).reshape(-1, 3)  # On arriving.
        right_angles = 1 + np.sum(heading[way] * heading[onward ^ 1], axis=1)
        size = np.repeat(self.girth, 2) * self.throughness**2
        order = np.lexsort((size[onward] * (1 - TURN_COST * right_angles), way))
        best, beside = np.full(len(size), -1), np.zeros(len(size))
        best[way[order]] = onward[order]
        np.maximum.at(beside, way, size[onward] * (onward != best[way]))
        return best, beside > SIDE_BRANCH * np.maximum(np.repeat(self.girth, 2), size[best])

    @cached_property
    def _jumps(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For 1, 2, 4... steps: where each point leads, numbered `2 * row` going back and one more going forwards; and
        how many of those steps are real, plus `CHANGE` for each that changes the calibre. `walk` adds what it needs.
        """
        lines, (best, changes) = self.lines, self._onward
        pointer = np.arange(2 * len(lines.radius)) + np.tile([-2, 2], len(lines.radius))
        last = 2 * lines.ends.ravel() + np.arange(lines.ends.size) % 2
        second = last[best ^ 1] + np.where(best % 2, 3, -3)  # The junction's own point is not met twice.
        pointer[last] = np.where(best >= 0, second, last)
        counts = (pointer != np.arange(len(pointer))).astype(int)
        counts[last] += CHANGE * changes
        return [(pointer, counts)]

    def walk(self, rows: np.ndarray, reach_mm: np.ndarray | float, samples: int) -> Walk:
        """From each of `rows`, in even strides that cover at least `reach_mm`."""
        stride = np.ceil(np.broadcast_to(reach_mm, rows.shape) / samples / self.step_mm - 0.01).astype(int).clip(1)
        wanted = np.tile(np.outer(stride, np.arange(1, samples + 1)), (2, 1, 1))
        place, counted = np.repeat([2 * rows, 2 * rows + 1], samples), np.zeros(wanted.size, int)
        for bit in range(int(wanted.max(initial=0)).bit_length()):
            if bit == len(self._jumps):
                pointer, counts = self._jumps[-1]
                self._jumps.append((pointer.take(pointer), counts + counts.take(pointer)))
            (pointer, counts), moving = self._jumps[bit], np.flatnonzero((wanted & (1 << bit)) > 0)
            at = place.take(moving)
            counted[moving] += counts.take(at)
            place[moving] = pointer.take(at)
        place, (changes, steps) = place.reshape(wanted.shape), np.divmod(counted.reshape(wanted.shape), CHANGE)
        is_real, last = steps == wanted, place[..., -1]
        goes_on = is_real[..., -1] | self.goes_on[self.lines.nodes[self.lines.branch[last // 2], last % 2]]
        return Walk(place // 2, steps * self.step_mm, is_real, is_real & (changes == 0), goes_on)

    def stretch(self, row: int, reach_mm: np.ndarray) -> np.ndarray:
        """Every row from so far before one to so far after it."""
        walk = self.walk(np.array([row]), 0, int(reach_mm.max() / self.step_mm) + 2)
        return np.append(walk.rows[walk.distance_mm <= reach_mm[:, None, None] + self.step_mm], row)

    def straightness(self, rows: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """1 where each of `rows` lies in line between its [2, n] `sides`, and -1 at a hairpin."""
        back, ahead = unit(self.lines.points[sides] - self.lines.points[rows])
        return np.asarray(-np.sum(back * ahead, axis=1))

    def furthest_mm(self, rows: np.ndarray, walk: Walk) -> np.ndarray:
        """[2, starts]: the greatest straight distance that a walk gets from its start."""
        return np.asarray(norm(self.lines.points[walk.rows] - self.lines.points[rows, None]).max(axis=-1))
