"""Laying a stack on an even grid, or saying why that cannot be done."""

from dataclasses import dataclass

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.dicom.content import signs
from gpucad.io.dicom.headers import Frame
from gpucad.io.dicom.stack import Stack, in_height_order, positions_of
from gpucad.io.dicom.stacks import LOCALISER, SCREENSHOT, why_no_slice
from gpucad.scan import MISSING, check_size


@dataclass(frozen=True)
class Grid:
    affine: np.ndarray
    """It is sheared if the gantry was tilted."""
    frames: list[Frame]
    """For each index along axis 0. Where there is none, a neighbour's stands in."""
    shown: list[Frame]
    """Whose pixels fill each index. In a stretch at another increment, the nearest slice shows the anatomy."""
    gaps: tuple[int, ...]
    """The indices that have no slice of their own."""
    gap_cause: str


def _worst_step(stack: Stack) -> tuple[float, str]:
    """Its length, and where it is."""
    worst = int(np.abs(stack.steps_mm - stack.increment_mm).argmax())
    low, high = stack.positions[worst : worst + 2, 2]
    return stack.steps_mm[worst], f"between z = {low:.1f} and {high:.1f} mm"


def uneven(stack: Stack) -> RefusedError:
    whole = Stack(in_height_order([*stack.frames, *stack.adjoining]))
    step_mm, where = _worst_step(whole)
    if abs(step_mm - whole.increment_mm) <= 0.01 * whole.increment_mm:
        return RefusedError("the slices are unevenly placed: some are shifted sideways. Give one reconstruction.")
    return RefusedError(
        f"the slices are unevenly placed: {step_mm:.4g} mm apart {where}, and {whole.increment_mm:.4g} mm "
        "elsewhere. Give a reconstruction with one increment."
    )


def _in_a_gap(stack: Stack, frame: Frame) -> bool:
    """By its position, or by its number where it has none."""
    if len(frame.position) == 3:
        marks, mark = stack.heights, float(stack.normal @ frame.position)
    else:
        marks, mark = np.array([one.number for one in stack.frames]), frame.number
    is_between = (marks[:-1] - mark) * (marks[1:] - mark) < 0
    return bool((is_between & (np.diff(stack.index) > 1)).any())


def _gap_cause(stack: Stack) -> str:
    """A slice that is there but does not fit must not be called missing."""
    for frame in stack.unlike if stack.missing else ():
        if why_no_slice(frame) not in (LOCALISER, SCREENSHOT) and _in_a_gap(stack, frame):
            what = why_no_slice(frame) or next(iter(signs(frame.tags)), "of another size, orientation or kind")
            return f"unusable, since the file {frame.source.name} is {what}"
    return MISSING


def _check(stack: Stack) -> None:
    if len(stack.frames) == 1:
        if (count := int(stack.tags.number("NumberOfFrames", 1))) > 1:
            raise RefusedError(
                f"the file {stack.frames[0].source.name} holds {count} frames, and not a position for each. "
                "Export the series as single slices, or as an enhanced file."
            )
        raise RefusedError("it holds a single slice, not a volume. Give the folder of the whole series.")
    if not stack.is_volume:
        z = stack.positions[stack.steps_mm.argmin(), 2]
        raise RefusedError(
            f"it is not a volume: different images share the position z = {z:.1f} mm. "
            "Give a series with one image at each position."
        )
    if stack.is_sound:
        return
    is_counted_through = (stack.is_apart & (stack.counted == 1)).any()
    is_all_lack = stack.is_odd_step.any() and stack.is_lack[stack.is_odd_step].all()
    if not stack.missing or is_counted_through or not (stack.is_even or is_all_lack):
        raise uneven(stack)
    step_mm, where = _worst_step(stack)
    raise RefusedError(
        f"{stack.missing} {'slice is' if stack.missing == 1 else 'slices are'} {_gap_cause(stack)}: there is a gap of "
        f"{step_mm:.4g} mm {where}, in slices {stack.increment_mm:.4g} mm apart. Export the whole series."
    )


def grid_of(stack: Stack) -> Grid:
    _check(stack)
    everything = in_height_order([*stack.frames, *stack.adjoining])
    places = (positions_of(everything) - stack.positions[0]) @ stack.normal / (stack.step @ stack.normal)
    first, last = min(round(places[0]), 0), max(round(places[-1]), int(stack.index[-1]))
    check_size((last + 1 - first, *stack.frames[0].shape))
    every = np.arange(first, last + 1)
    frames = [stack.frames[i] for i in (np.searchsorted(stack.index, every, "right") - 1).clip(0)]
    shown = list(frames)
    for i in np.flatnonzero((every < 0) | (every > stack.index[-1])):
        shown[i] = everything[np.abs(places - every[i]).argmin()]

    along_row, down_column = np.reshape(stack.tags.numbers("ImageOrientationPatient"), (2, 3))
    between_rows, between_columns = stack.tags.numbers("PixelSpacing")
    origin = stack.positions[0] + first * stack.step
    affine = np.eye(4)
    affine[:3] = np.column_stack([stack.step, down_column * between_rows, along_row * between_columns, origin])
    gaps = tuple(np.flatnonzero(~np.isin(every, stack.index)).tolist())
    cause = f"unevenly placed, where others are {stack.increment_mm:.4g} mm apart" if stack.adjoining else None
    return Grid(affine, frames, shown, gaps, cause or _gap_cause(stack))
