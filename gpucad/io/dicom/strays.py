"""Finding the evenly spaced part of a stack that has stray slices, separate ranges or two increments."""

from dataclasses import replace

import numpy as np

from gpucad.io.dicom.stack import FEW_SLICES, MAX_MISSING_SHARE, MIN_HEART_LENGTH_MM, Stack, cut

MAX_STRAYS = 3
"""At each end. More may go if they are no more than `MAX_MISSING_SHARE` of the slices."""
WHOLE_HEART_MM = 100
"""Ranges are separate volumes if one is so long that the gap need not be in the heart."""


def _in_ranges(stack: Stack) -> list[Stack]:
    ranges = [replace(stack, frames=frames) for frames in cut(stack.frames, stack.is_apart)]
    return ranges if max(one.length_mm for one in ranges) >= WHOLE_HEART_MM else [stack]


def _trimmed(stack: Stack) -> Stack:
    """Without the few slices at either end that lie beyond an odd step."""
    count = len(stack.frames)
    most = min(max(MAX_STRAYS, int(MAX_MISSING_SHARE * count)), (count - FEW_SLICES) // 2)
    # Slices beyond a gap that can be borne stay, so that the gap is still refused if it is in the heart.
    is_gap = stack.is_lack | ((stack.counted == 0) & stack.is_sound)
    is_borne = is_gap & (stack.steps_mm / stack.increment_mm - 1 <= MAX_MISSING_SHARE * count + 0.5)
    breaks = ((stack.is_odd_step & ~is_borne).nonzero()[0] + 1).tolist()
    start = max((place for place in breaks if place <= most), default=0)
    stop = min((place for place in breaks if count - place <= most), default=count)
    strays = stack.frames[:start] + stack.frames[stop:]
    return replace(stack, frames=stack.frames[start:stop], left_out=[*stack.left_out, *strays]) if strays else stack


def _even_stretches(stack: Stack) -> list[Stack]:
    """Each stretch of one increment that is long enough to hold a heart, with the other slices adjoining it."""
    stretches, pending = [], [stack]
    while pending:
        part = pending.pop()
        if part.length_mm < MIN_HEART_LENGTH_MM:
            continue
        if part.is_sound:
            inside = set(part.frames)
            stretches.append(replace(part, adjoining=[frame for frame in stack.frames if frame not in inside]))
            continue
        # The slices at the usual increment are cut from the others, which may have one of their own.
        is_odd = part.is_odd_step & ~part.is_lack
        is_beside_usual = np.r_[False, ~is_odd[:-1]] | np.r_[~is_odd[1:], False]
        is_edge = is_odd & is_beside_usual
        if is_edge.any():
            pending += [replace(part, frames=frames) for frames in cut(part.frames, is_edge)]
    return stretches


def _leaps_to_another_run(stack: Stack) -> bool:
    """Whether a gap leads to slices that were acquired or counted apart, and so lacks none."""
    acquisitions = [frame.acquisition for frame in stack.frames]
    is_another_run = (stack.counted > 1) | (np.diff(acquisitions) != 0)
    return bool((stack.is_odd_step & ~stack.is_lack & (stack.counted > 0) & is_another_run).any())


def usable_parts(stack: Stack) -> list[Stack]:
    """The stack as it can best be used. One that cannot be mended is given back, to be refused with its cause."""
    if not stack.is_volume or not stack.is_odd_step.any():
        return [stack]
    parts, strays = [], []
    for one in _in_ranges(stack):
        if len(one.frames) < min(FEW_SLICES, len(stack.frames)):
            strays += one.frames
        elif (one := _trimmed(one)).is_sound or (one.is_even and not _leaps_to_another_run(one)):
            parts.append(one)
        else:
            parts += _even_stretches(one) or [one]
    return [replace(part, left_out=[*part.left_out, *strays]) for part in parts] or [stack]
