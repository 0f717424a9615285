"""Sorting a study's frames into stacks: by series, then by grid, then into volumes."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

import numpy as np

from gpucad.io.dicom.content import SCREEN_SAVE, is_capture, is_derived, is_localiser, signs
from gpucad.io.dicom.headers import Frame
from gpucad.io.dicom.repeats import volumes_of
from gpucad.io.dicom.stack import FEW_SLICES, Stack, grouped, in_height_order
from gpucad.io.dicom.strays import usable_parts
from gpucad.io.fingerprint import digest

LIKENESS_TAGS = (
    "Modality", "SeriesDescription", "ImageType", "ConvolutionKernel", "SliceThickness", "KVP", "Rows", "Columns",
    "ContrastBolusAgent", "PatientSex",
)  # fmt: skip
"""These agree among the slices of a series whose UID does not."""
STEP_TAGS = ("SeriesNumber", "SeriesDescription", "ConvolutionKernel")
"""The number alone will not do, since an anonymiser may give every series the same."""
LOCALISER, SCREENSHOT = "a localiser", "a screen save"
SAME_GRID = 1e-3
"""Allows for rounding that varies by slice, in pixel sizes and direction cosines."""


def why_no_slice(frame: Frame) -> str | None:
    """What the frame is instead, if it cannot be a slice of a volume."""
    tags = frame.tags
    cosines, spacing = tags.numbers("ImageOrientationPatient"), tags.numbers("PixelSpacing")
    if is_localiser(tags):
        return LOCALISER
    if SCREEN_SAVE in signs(tags):
        return SCREENSHOT
    if len(frame.position) != 3:
        return SCREENSHOT if is_capture(tags) else "an image with no position"
    if tags.number("SamplesPerPixel", 1) != 1:
        return "a colour image"
    if len(spacing) != 2 or min(spacing) <= 0:
        return "an image with no pixel size"
    if len(cosines) != 6 or not _are_square(cosines):
        return "an image with no valid orientation"
    return None


def _are_square(cosines: tuple[float, ...]) -> bool:
    lengths, overlap = sum(c * c for c in cosines), sum(cosines[i] * cosines[i + 3] for i in range(3))
    return abs(lengths - 2) < 0.1 and abs(overlap) < 0.1


def sitting_of(series: list[Frame]) -> tuple[str, str]:
    """An original volume's frame of reference, and its step in the protocol. Both are empty for anything else.

    A scanner gives no series number twice in a study. So one step under two frames of reference, in two folders, shows
    two patients whom an anonymiser has left with the same tags.
    """
    tags = series[0].tags
    is_volume = max(len(series), tags.number("NumberOfFrames")) >= FEW_SLICES and not why_no_slice(series[0])
    if not is_volume or is_derived(tags) or not tags["FrameOfReferenceUID"] or not tags["SeriesNumber"]:
        return "", ""
    return tags["FrameOfReferenceUID"], digest(*(tags[keyword] for keyword in STEP_TAGS))


def _without_copied_files(frames: list[Frame]) -> list[Frame]:
    def identity(frame: Frame) -> Hashable:
        return frame.tags["SOPInstanceUID"] or frame.source, frame.index

    kept = []
    for same in grouped(frames, identity):  # An anonymiser may have given different images one UID.
        kept += same if len(same) == 1 else [copies[0] for copies in grouped(same, lambda f: tuple(f.tags.items()))]
    return kept


def _likeness(frame: Frame) -> Hashable:
    return frame.study_key, *(frame.tags[keyword] for keyword in LIKENESS_TAGS)


def _regrouped(loners: list[Frame]) -> list[list[Frame]]:
    """The series of frames that each have a series UID of their own."""
    clues: tuple[Callable[[Frame], Hashable], ...] = (
        lambda frame: frame.tags["SeriesNumber"],
        lambda frame: frame.tags["FrameOfReferenceUID"],
        lambda frame: frame.source.folder,
    )
    groups = grouped(loners, _likeness)
    for clue in clues:
        parted = []
        for group in groups:
            parts = grouped(group, clue)
            parted += parts if len(parts) <= len(group) / 2 else [group]  # It too may be new on each slice.
        groups = parted
    return groups


def _are_one_volume(frames: list[Frame]) -> bool:
    if any(map(why_no_slice, frames)) or len(_parallel(frames)) > 1:
        return False
    return Stack(in_height_order(frames)).is_sound


def _series(frames: list[Frame]) -> Iterator[list[Frame]]:
    """By UID, except where an anonymiser or exporter gave one to each slice or slab, or removed it."""
    by_uid = grouped(frames, lambda f: (f.study_key, f.tags["SeriesInstanceUID"] or (f.tags["SeriesNumber"],)))
    pieces = [series for series in by_uid if len(series) > 1]
    pieces += _regrouped([series[0] for series in by_uid if len(series) == 1])
    piece_of = {piece[0]: piece for piece in pieces}
    for firsts in grouped(piece_of, lambda f: (_likeness(f), f.tags["SeriesNumber"], f.tags["FrameOfReferenceUID"])):
        joined = [frame for first in firsts for frame in piece_of[first]]
        if len(firsts) > 1 and _are_one_volume(joined):
            yield joined
        else:
            yield from (piece_of[first] for first in firsts)


def _parallel(frames: list[Frame]) -> list[list[Frame]]:
    """Groups with one matrix, pixel size and orientation."""
    groups: list[tuple[np.ndarray, list[Frame]]] = []
    for same in grouped(frames, lambda f: (f.shape, f.tags["PixelSpacing"], f.tags["ImageOrientationPatient"])):
        tags = same[0].tags
        grid = np.array([*same[0].shape, *tags.numbers("PixelSpacing"), *tags.numbers("ImageOrientationPatient")])
        match = next((members for known, members in groups if np.abs(known - grid).max() < SAME_GRID), None)
        if match is None:
            groups.append((grid, same))
        else:
            match += same
    return [members for _, members in groups]


def _stacks_of_series(series: list[Frame]) -> Iterator[Stack]:
    series = _without_copied_files(series)
    slices = [frame for frame in series if not why_no_slice(frame)]
    for same_content in grouped(slices, lambda frame: (is_capture(frame.tags), *signs(frame.tags))):
        for parallel in _parallel(same_content):
            volumes, repeats = volumes_of(parallel)
            stacks = [part for volume in volumes for part in usable_parts(Stack(volume, left_out=repeats))]
            alike = set(parallel)
            unlike = [frame for frame in series if frame not in alike]
            for phase, stack in enumerate(stacks, 1):
                yield replace(stack, phase=phase * (len(stacks) > 1), unlike=unlike)


def stacks_of(frames: list[Frame]) -> list[Stack]:
    """Every stack among a study's frames. Localisers, screen saves and copies of a file are left out."""
    return [stack for series in _series(frames) for stack in _stacks_of_series(series)]
