"""A stack of parallel slices, and how evenly they lie."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpucad.io.dicom.headers import Frame, Tags

SAME_POSITION_MM = 0.01
MAX_MISSING_SHARE = 0.1
MIN_HEART_LENGTH_MM = 60
FEW_SLICES = 8
"""A shorter stack is a scrap of something: nothing in it shows which slices are the strays."""
SLACK_SHARE, SLACK_MM = 0.2, 0.06
"""A slice may be this share of an increment out of place, or as far as rounding to 0.1 mm puts it."""
APART_MM = 30
"""A wider gap parts two ranges, unless the numbering says that slices are missing."""
COUNT_SLACK = 0.03
"""How far a gap, measured in rounded increments, may be from the count of the slices that it lacks."""
STEPS_OF_AN_INCREMENT = 3
"""So many long steps in a row are another increment, unless the numbering says that slices are missing."""


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def cut(frames: list[Frame], is_break: Sequence[bool] | np.ndarray) -> list[list[Frame]]:
    """`frames` in runs. `is_break` has a value for each step from one frame to the next."""
    return [frames[start:stop] for start, stop in pairwise([0, *np.flatnonzero(is_break) + 1, len(frames)])]


def normal_of(frame: Frame) -> np.ndarray:
    normal = np.cross(*np.reshape(frame.tags.numbers("ImageOrientationPatient"), (2, 3)))
    return normal / np.linalg.norm(normal)


def positions_of(frames: Sequence[Frame]) -> np.ndarray:
    return np.array([frame.position for frame in frames])


def slack_mm(increment_mm: float) -> float:
    return max(SLACK_SHARE * increment_mm, SLACK_MM)


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]
    """In rising order along the normal."""
    phase: int = 0
    """Counts from 1 where a series holds several volumes."""
    adjoining: Sequence[Frame] = ()
    """Slices that carry it on at another increment."""
    left_out: Sequence[Frame] = ()
    """Slices of its series that are in no volume: repeats of a level, and strays."""
    unlike: Sequence[Frame] = ()
    """Images of its series with another grid or content, or with no position."""

    @property
    def tags(self) -> Tags:
        return self.frames[len(self.frames) // 2].tags

    @cached_property
    def normal(self) -> np.ndarray:
        return normal_of(self.frames[0])

    @cached_property
    def positions(self) -> np.ndarray:
        return positions_of(self.frames)

    @cached_property
    def heights(self) -> np.ndarray:
        return self.positions @ self.normal

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.heights))

    @cached_property
    def steps_mm(self) -> np.ndarray:
        return np.diff(self.heights)

    @cached_property
    def increment_mm(self) -> float:
        """The usual distance between slices: the lower median, which a missing slice cannot raise."""
        steps = np.sort(self.steps_mm)
        if len(steps) and (least := self.counted.min()) > 0 and least < np.median(self.counted):
            each = self.steps_mm / self.counted
            if np.ptp(each) <= slack_mm(each.min()):  # The numbering shows that most steps are gaps.
                steps = np.sort(self.steps_mm[self.counted == least])
        return float(steps[(len(steps) - 1) // 2]) if len(steps) else 0.0

    @property
    def thickness_mm(self) -> float:
        """By the tag, or else the increment."""
        stated = self.tags.number("SliceThickness")
        return stated if stated > 0 else self.increment_mm

    @property
    def is_volume(self) -> bool:
        """Whether it has several slices, each at its own position. What follows holds only if it is."""
        return len(self.frames) > 1 and self.steps_mm.min() >= SAME_POSITION_MM

    @cached_property
    def index(self) -> np.ndarray:
        """Each frame's place on a grid of the usual increment."""
        return np.cumsum([0, *np.maximum(np.rint(self.steps_mm / self.increment_mm), 1)]).astype(np.int64)

    @property
    def missing(self) -> int:
        return int(self.index[-1]) + 1 - len(self.frames)

    @property
    def step(self) -> np.ndarray:
        """From one place on the grid to the next. It leans where the gantry was tilted."""
        return (self.positions[-1] - self.positions[0]) / self.index[-1]

    @cached_property
    def counted(self) -> np.ndarray:
        """For each step, how far the scanner's own numbering moves. It is 0 where there is none."""
        return np.abs(np.diff([frame.number for frame in self.frames]))

    @cached_property
    def is_lack(self) -> np.ndarray:
        """For each step, whether the numbering shows it to be a gap where slices are missing."""
        places = self.steps_mm / self.increment_mm
        return (self.counted > 1) & (np.abs(self.counted - places) <= np.maximum(COUNT_SLACK * places, SLACK_SHARE))

    @cached_property
    def is_odd_step(self) -> np.ndarray:
        """For each step, whether it is other than the usual one, sideways included."""
        moves = np.diff(self.positions, axis=0)
        usual = np.median(moves[np.abs(self.steps_mm - self.increment_mm) <= SAME_POSITION_MM], axis=0)
        return np.linalg.norm(moves - usual, axis=1) > slack_mm(self.increment_mm)

    @property
    def is_apart(self) -> np.ndarray:
        """For each step, whether it leads to another range, such as from a chest to a pelvis."""
        return (self.steps_mm > APART_MM) & self.is_odd_step & (self.counted > 0) & ~self.is_lack

    @cached_property
    def is_even(self) -> bool:
        """Whether the slices lie on one grid, however many of its places are empty."""
        misplaced = np.linalg.norm(self.positions[0] + self.index[:, None] * self.step - self.positions, axis=1)
        if misplaced.max() > slack_mm(self.increment_mm):
            return False
        is_long = np.diff(self.index) > 1
        in_a_row = np.convolve(is_long & (self.counted == 1), np.ones(STEPS_OF_AN_INCREMENT))
        return bool(in_a_row.max() < STEPS_OF_AN_INCREMENT)

    @property
    def is_sound(self) -> bool:
        """Whether it can be read as it is."""
        return self.is_volume and self.is_even and self.missing <= MAX_MISSING_SHARE * len(self.frames)


def in_height_order(frames: list[Frame]) -> list[Frame]:
    heights = positions_of(frames) @ normal_of(frames[0])
    return [frames[i] for i in np.argsort(heights, kind="stable")]
