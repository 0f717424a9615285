"""Parting slices that cover the same levels: copies, phases, and acquisitions that overlap."""

from collections.abc import Callable, Hashable

import numpy as np

from gpucad.errors import AccessError, RefusedError
from gpucad.io.dicom.content import has_contrast, is_derived, is_lossy, kev
from gpucad.io.dicom.files import Source
from gpucad.io.dicom.headers import ACQUISITION_TAGS, Frame
from gpucad.io.dicom.pixels import pixel_digest
from gpucad.io.dicom.stack import (
    FEW_SLICES,
    MIN_HEART_LENGTH_MM,
    SAME_POSITION_MM,
    Stack,
    cut,
    grouped,
    in_height_order,
    normal_of,
    positions_of,
    slack_mm,
)

PHASE_TAGS = (
    "NominalPercentageOfCardiacPhase", "TemporalPositionIdentifier", "TemporalPositionIndex", "StackID", "TriggerTime",
    "ScanOptions", "ImageComments", "ImageType", "FrameType", "ConvolutionKernel", "EchoNumbers",
    "MonoenergeticEnergyEquivalent", "SeriesNumber", "SeriesDescription",
)  # fmt: skip
STUDY_TAGS = ("PatientSex", "StudyDate", "FrameOfReferenceUID")
"""These part two patients whom an anonymiser has left with one series UID."""
NEVER_JOINED_TAGS = (
    "TemporalPositionIdentifier", "TemporalPositionIndex", "EchoNumbers", "ConvolutionKernel", "SeriesDescription",
    "PatientSex", "StudyDate",
)  # fmt: skip
WHOLE_SHARE = 0.9
"""Acquisitions are volumes of their own if one has this share of the levels. Otherwise they complete each other."""
MIN_SWEEP = 3
"""Any two slices are evenly spaced, so a sweep needs three."""
REPEATED_SHARE = 0.75
"""A long sweep with this share of its slices at levels already taken is a volume of its own, and lends no slice."""
SELF_SUFFICIENT_SHARE = 0.75
"""Interleaved passes have slices half as thick as their increment. With this share, one needs no other between."""
MAX_VOLUMES = 32
"""Of one series whose tags do not part them. Each costs a pass over the rest."""


def _by_level(frames: list[Frame]) -> list[list[Frame]]:
    stack = Stack(in_height_order(frames))
    return cut(stack.frames, stack.steps_mm >= SAME_POSITION_MM)


def _by_tag(frames: list[Frame], levels: int) -> list[list[Frame]] | None:
    """The volumes that one tag parts `frames` into, each with most of the levels."""
    for keyword in (*PHASE_TAGS, *ACQUISITION_TAGS, *STUDY_TAGS):
        parts = grouped(frames, lambda frame, k=keyword: frame.tags[k])  # type: ignore[misc]
        sizes = list(map(len, parts))
        if len(parts) == 1 or min(sizes) <= max(levels / 2, 1):
            continue
        if keyword in ACQUISITION_TAGS and max(sizes) < WHOLE_SHARE * levels:
            continue
        if all(len(_by_level(part)) > max(levels / 2, WHOLE_SHARE * len(part)) for part in parts):
            return sorted(parts, key=lambda part: min(f.number for f in part)) if keyword in STUDY_TAGS else parts
    return None


def _interleaved(whole: Stack) -> list[list[Frame]] | None:
    """Acquisitions that each cover the range, where one fell between the levels of another.

    They pass for one volume at half the increment, though the patient moved between them.
    """
    parts = [Stack(frames) for frames in grouped(whole.frames, lambda frame: frame.acquisition)]
    longest = max(parts, key=lambda part: len(part.frames))
    if len(parts) == 1 or min(len(part.frames) for part in parts) < FEW_SLICES:
        return None
    is_interleaved = longest.increment_mm > whole.increment_mm + slack_mm(whole.increment_mm)
    if is_interleaved and whole.thickness_mm >= SELF_SUFFICIENT_SHARE * longest.increment_mm:
        return sorted((part.frames for part in parts), key=lambda frames: _seniority(frames[0]))
    return None


def _pixels(frame: Frame) -> Hashable:
    try:
        return pixel_digest(frame)
    except AccessError:
        raise
    except RefusedError:  # It is refused if it is chosen. Until then it must not stop another series.
        return frame


def _without_copies(level: list[Frame]) -> list[Frame]:
    return [copies[0] for copies in grouped(level, _pixels)] if len(level) > 1 else level


def _seniority(frame: Frame) -> tuple[bool, float, str, float, Source]:
    """Of images of one level that nothing else decides between, the original and then the earliest is taken."""
    is_altered = is_derived(frame.tags) or is_lossy(frame)
    return is_altered, frame.acquisition, frame.tags["AcquisitionTime"], frame.number, frame.source


def tied_levels(stack: Stack) -> int:
    """At how many levels an image was left out for nothing but the order of the files."""

    def standing(frame: Frame) -> Hashable:
        return _seniority(frame)[:-1], round(float(stack.normal @ frame.position), 1)

    return len(set(map(standing, stack.left_out)) & set(map(standing, stack.frames))) if stack.left_out else 0


def _make(frame: Frame) -> Hashable:
    """Slices that differ in this are never joined into one volume."""
    return *(frame.tags[keyword] for keyword in NEVER_JOINED_TAGS), kev(frame.tags), has_contrast(frame.tags)


def _in_sweeps(frames: list[Frame]) -> list[list[Frame]]:
    """`frames`, in the order given, cut wherever the move from one to the next changes."""
    moves = np.diff(positions_of(frames), axis=0)
    rises = np.abs(moves @ normal_of(frames[0]))
    sweeps, start = [], 0
    while start < len(frames):
        stop = start + 1
        if start < len(moves) and rises[start] >= SAME_POSITION_MM:
            slack = slack_mm(rises[start])
            while stop < len(frames) and np.linalg.norm(moves[stop - 1] - moves[start]) <= slack:
                stop += 1
        stop = stop if stop - start >= MIN_SWEEP else start + 1
        sweeps.append(frames[start:stop])
        start = stop
    return sweeps


def _in_turn(frames: list[Frame], place: Callable[[Frame], float]) -> list[Frame]:
    """By acquisition and then by `place`. Frames whose place is already taken follow, as a second run."""
    sharing = grouped(sorted(frames, key=_seniority), lambda frame: (frame.acquisition, place(frame)))
    turn = {frame: count for same in sharing for count, frame in enumerate(same)}
    return sorted(frames, key=lambda frame: (frame.acquisition, turn[frame], place(frame)))


def _sweeps(levels: list[list[Frame]]) -> list[list[Frame]]:
    """The evenly spaced runs in which the scanner made the slices, best first."""
    level_of = {frame: place for place, level in enumerate(levels) for frame in level}
    sweeps = []
    for alike in grouped(level_of, lambda frame: (_make(frame), is_derived(frame.tags))):
        is_numbered = len({frame.number for frame in alike}) > 1
        as_counted = _in_sweeps(_in_turn(alike, lambda frame: frame.number)) if is_numbered else []
        is_orderly = 0 < len(as_counted) <= len(alike) / 2  # Some exports number their files in no order.
        sweeps += as_counted if is_orderly else _in_sweeps(_in_turn(alike, level_of.__getitem__))
    return sorted(sweeps, key=lambda sweep: (-len(sweep), _seniority(sweep[0])))


def _is_own_volume(frames: list[Frame]) -> bool:
    stack = Stack(frames)
    return len(frames) >= FEW_SLICES and stack.length_mm >= MIN_HEART_LENGTH_MM and stack.is_sound


def _one_at_each_level(sweeps: list[list[Frame]]) -> tuple[list[Frame], list[list[Frame]]]:
    """The first sweep, completed by the others where it has no slice; and what is left of them."""
    lead, normal = sweeps[0], normal_of(sweeps[0][0])
    reach_mm = max(Stack(in_height_order(lead)).increment_mm / 2, SAME_POSITION_MM)
    spans, make = np.empty((0, 2)), _make(lead[0])
    volume, rest = [], []
    for sweep in sweeps:
        heights = positions_of(sweep) @ normal
        is_taken = ((heights[:, None] > spans[:, 0]) & (heights[:, None] < spans[:, 1])).any(axis=1)
        stands_alone = np.ptp(heights) >= MIN_HEART_LENGTH_MM and is_taken.mean() >= REPEATED_SHARE
        if stands_alone or is_taken.all() or _make(sweep[0]) != make:
            rest.append(sweep)
            continue
        volume += [frame for frame, taken in zip(sweep, is_taken, strict=True) if not taken]
        if is_taken.any():
            rest.append([frame for frame, taken in zip(sweep, is_taken, strict=True) if taken])
        spans = np.vstack([spans, [heights.min() - reach_mm, heights.max() + reach_mm]])
    return in_height_order(volume), rest


def volumes_of(frames: list[Frame]) -> tuple[list[list[Frame]], list[Frame]]:
    """Parallel frames of one series as volumes, each in rising order; and the repeats that are in none."""
    if (whole := Stack(in_height_order(frames))).is_sound:
        return _interleaved(whole) or [whole.frames], []
    levels = _by_level(frames)
    if len(levels) < len(frames) and (parts := _by_tag(frames, len(levels))):
        found = [volumes_of(part) for part in parts]
        return [volume for volumes, _ in found for volume in volumes], [frame for _, rest in found for frame in rest]
    levels = [_without_copies(level) for level in levels]
    frames = [frame for level in levels for frame in level]
    if len(levels) == 1 or Stack(frames).is_sound:
        return [frames], []
    if len(levels) < len(frames) and len(set(map(len, levels))) == 1:
        by_number = [sorted(level, key=lambda frame: (frame.number, _seniority(frame))) for level in levels]
        return [list(phase) for phase in zip(*by_number, strict=True)], []

    sweeps = _sweeps(levels)
    if len(sweeps[0]) < MIN_SWEEP:  # Nothing shows which images belong together.
        return [frames], []
    volumes: list[list[Frame]] = []
    repeats: list[Frame] = []
    while sweeps and len(sweeps[0]) >= MIN_SWEEP and len(volumes) < MAX_VOLUMES:
        volume, sweeps = _one_at_each_level(sweeps)
        sweeps.sort(key=len, reverse=True)
        if not volumes or _is_own_volume(volume):
            volumes.append(volume)
        else:
            repeats += volume
    return volumes, repeats + [frame for sweep in sweeps for frame in sweep]
