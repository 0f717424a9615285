"""DICOM studies: files, then headers, then stacks, then the chosen stack's pixels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from gpucad.errors import AccessError, RefusedError
from gpucad.flag import Flag
from gpucad.io.dicom.choice import describe, name_of, named, ranked
from gpucad.io.dicom.content import has_contrast, is_derived, why_unfit
from gpucad.io.dicom.files import Source, sources_under
from gpucad.io.dicom.grid import Grid, grid_of, uneven
from gpucad.io.dicom.headers import Damaged, Frame, Tags, cut_off, read_headers
from gpucad.io.dicom.identity import PERSON_HASHES
from gpucad.io.dicom.pixels import check_readable, read_pixels
from gpucad.io.dicom.remarks import flags_of
from gpucad.io.dicom.stack import Stack
from gpucad.io.dicom.stacks import sitting_of, stacks_of, why_no_slice
from gpucad.scan import MISSING, Scan, ScanInfo

MAX_SERIES_TRIED = 4
"""Of the originals, and as many derived ones: a plain series may be derived, and behind many phases with contrast."""


def _refusal(damaged: Damaged) -> RefusedError:
    return damaged.refusal or cut_off(damaged.source)


def _no_slices(frames: list[Frame]) -> RefusedError:
    kinds = " or ".join(sorted({why_no_slice(frame) or "" for frame in frames}))
    found = f"no slice of a volume: each image is {kinds}" if frames else "no DICOM image"
    return RefusedError(f"it holds {found}. Give a DICOM series, or a NIfTI, NRRD or MetaImage file.")


def _are_two_sittings(stacks: list[Stack]) -> bool:
    found = {(*sitting_of(stack.frames), stack.frames[0].source.folder) for stack in stacks}
    return any(
        step == other_step and reference != other_reference and folder != other_folder
        for (reference, step, folder), (other_reference, other_step, other_folder) in combinations(found, 2)
    )


def _check_one_study(stacks: list[Stack]) -> None:
    """Anonymisers can leave two patients with one study UID, or none, and even with one id."""

    def values(keyword: str) -> set[str]:  # A workstation may write its own values into what it derives.
        return {stack.tags[keyword] for stack in stacks if not is_derived(stack.tags)} - {""}

    uids = {stack.tags["StudyInstanceUID"] for stack in stacks}
    if len(uids) > 1:
        raise RefusedError(
            f"it holds {len(uids)} studies. Give one study's folder, name a series UID with --series, or use "
            "`gpucad batch`."
        )
    if (count := len({stack.frames[0].study_key for stack in stacks})) > 1:
        raise RefusedError(
            f"it holds {count} patients or studies, with {'one' if any(uids) else 'no'} study UID. Give one "
            "patient's folder, name a series UID with --series, or use `gpucad batch`."
        )
    numbers = {stack.tags["SeriesInstanceUID"]: stack.tags["SeriesNumber"] for stack in stacks}
    is_nameless = not stacks[0].frames[0].study_key
    frames = [frame for stack in stacks for frame in (*stack.frames, *stack.adjoining, *stack.left_out)]
    clashes = {
        f"differ in the patient's {what}": True
        for keyword, what in PERSON_HASHES.items()
        if len({frame.tags[keyword] for frame in frames} - {""}) > 1
    }
    clashes |= {
        "differ in the patient's sex": values("PatientSex") >= {"M", "F"},
        "differ in the study's date": len(values("StudyDate")) > 1,
        "share no study UID or frame of reference": not any(uids) and len(values("FrameOfReferenceUID")) > 1,
        "repeat a number in another folder and frame of reference": _are_two_sittings(stacks),
        "name no study or patient, and repeat a number": is_nameless and len(set(numbers.values())) < len(numbers),
    }
    if clash := next(filter(clashes.get, clashes), None):
        raise RefusedError(
            f"it may hold two patients or studies: its series {clash}. Give one patient's folder, or name "
            "a series UID with --series."
        )


def _check_whole(stack: Stack, damaged: list[Damaged]) -> None:
    """A damaged file may be the first or last slice, which leaves no gap to notice."""
    if not damaged:
        return
    folders = {frame.source.folder for frame in stack.frames}
    uids = {frame.tags["SeriesInstanceUID"] for frame in stack.frames}
    if len(folders) == len(stack.frames) > 1:  # A folder for each slice.
        folders |= {file.source.folder for file in damaged if file.source.folder.folder == min(folders).folder}
    for file in damaged:
        may_be_of_series = len(uids) > 1 or min(uids).startswith(file.series_uid)
        if (may_be_of_series and file.source.folder in folders) or file.series_uid in uids - {""}:
            raise _refusal(file)


def _usable_grid(stack: Stack, purpose: str) -> Grid:
    grid = grid_of(stack)
    check_readable(grid.shown)
    if purpose == "vessels" and stack.adjoining:  # A vessel may run through any slice, where a heart does not.
        raise uneven(stack)
    if purpose == "vessels" and grid.gap_cause != MISSING:
        raise RefusedError(f"a slice is {grid.gap_cause}. Export the whole series.")
    return grid


def _passed_over(refusals: list[tuple[Stack, RefusedError]], damaged: list[Damaged]) -> Iterator[Flag]:
    if refusals:
        better, cause = refusals[0]
        yield Flag("series_passed_over", f"Series {name_of(better)} would suit better, but {cause}", review=True)
    if damaged:
        yield Flag("unread_files", f"{len(damaged)} file(s) of other series were not read: {_refusal(damaged[0])}")


def _mass_factor(tags: Tags) -> float | None:
    """The factor for this patient, or else the device's for a patient of medium size."""
    factors = (*tags.numbers("CalciumScoringMassFactorPatient"), *tags.numbers("CalciumScoringMassFactorDevice")[1:2])
    return next((float(f"{factor:.6g}") for factor in factors if factor > 0), None)


def _read(tags: Tags, grid: Grid, name: str, choice: str, flags: list[Flag]) -> Scan:
    info = ScanInfo(
        source=name,
        modality=tags["Modality"] or None,
        study_uid=tags["StudyInstanceUID"] or None,
        series_uid=tags["SeriesInstanceUID"] or None,
        description=tags["SeriesDescription"] or None,
        series_choice=choice,
        kvp=tags.number("KVP") or None,
        mass_factor=_mass_factor(tags),
        rescale_type=tags["RescaleType"] or None,
        missing_slices=grid.gaps,
        gap_cause=grid.gap_cause,
        frames=tuple(grid.frames),
        flags=tuple(flags),
    )
    return Scan(read_pixels(grid.shown), grid.affine, info)


def read_study(path: Path, series: str | None, purpose: str, files: Sequence[Source] = ()) -> Iterator[Scan]:
    """The volumes of one study, best first. Its `files` are by default all those under `path`."""
    # An archive that could not be listed stands for itself, and opening it again says why.
    is_listed = files and tuple(files) != (Source(str(path)),)
    frames, damaged = read_headers(list(files) if is_listed else sources_under(path))
    for file in damaged:
        if isinstance(file.refusal, AccessError):  # It could be a slice of any series, the best included.
            raise file.refusal
    stacks = stacks_of(frames)
    if damaged and all(why_unfit(stack.tags, purpose) for stack in stacks):
        raise _refusal(damaged[0])
    if not stacks:
        raise _no_slices(frames)
    wanted = stacks if series is None else named(stacks, series)
    _check_one_study(wanted)

    refusals: list[tuple[Stack, RefusedError]] = []
    tried: Counter[bool] = Counter()
    for place, stack in enumerate(ranked(wanted, purpose), 1):
        if tried[is_derived(stack.tags)] == MAX_SERIES_TRIED:
            continue
        if refusals and purpose == "calcium" and has_contrast(stack.tags) > has_contrast(refusals[0][0].tags):
            break  # Its own refusal would hide what is wrong with the plain series.
        _check_whole(stack, damaged)
        try:
            grid = _usable_grid(stack, purpose)
        except RefusedError as refusal:
            refusals.append((stack, refusal))
            continue
        flags = [*flags_of(stack, purpose), *_passed_over(refusals, damaged)]
        why = "asked for" if series else "the only one" if len(stacks) == 1 else f"choice {place} of {len(stacks)}"
        yield _read(stack.tags, grid, str(path), f"{describe(stack)}: {why}", flags)
        tried[is_derived(stack.tags)] += 1
    if not tried:
        raise refusals[0][1]
