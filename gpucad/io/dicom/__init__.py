"""DICOM studies: files, then headers, then stacks, then the chosen stack's pixels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gpucad.errors import AccessError, RefusedError
from gpucad.io.dicom.choice import describe, ranked
from gpucad.io.dicom.files import Source, sources_under
from gpucad.io.dicom.headers import Damaged, Tags, read_headers
from gpucad.io.dicom.pixels import read_pixels
from gpucad.io.dicom.stacks import Stack, stacks_of
from gpucad.scan import Scan, ScanInfo

MAX_SERIES_TRIED = 4


def _cut_off(damaged: Damaged) -> RefusedError:
    return damaged.refusal or RefusedError(
        f"the file {damaged.source.name} is cut off or damaged. Copy it again, or remove it."
    )


def _mass_factor(tags: Tags) -> float | None:
    """The factor for this patient, or else the device's for a patient of medium size."""
    factors = (*tags.numbers("CalciumScoringMassFactorPatient"), *tags.numbers("CalciumScoringMassFactorDevice")[1:2])
    return next((float(f"{factor:.6g}") for factor in factors if factor > 0), None)


def _read_stack(stack: Stack, damaged: list[Damaged], name: str, choice: str) -> Scan:
    tags = stack.tags
    folders = {_folder(frame.source) for frame in stack.frames}
    for file in damaged:  # It may be the first or last slice, which leaves no gap to notice.
        beside = _folder(file.source) in folders and tags["SeriesInstanceUID"].startswith(file.series_uid)
        if beside or file.series_uid == tags["SeriesInstanceUID"] != "":
            raise _cut_off(file)
    affine, index = stack.geometry()
    every = np.arange(index[-1] + 1)
    frames = [stack.frames[i] for i in np.searchsorted(index, every, "right") - 1]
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
        missing_slices=tuple(sorted(set(every.tolist()) - set(index.tolist()))),
        frames=tuple(frames),
    )
    return Scan(read_pixels(frames), affine, info)


def _folder(source: Source) -> Path:
    return Path(source.path, source.member).parent


def read_study(path: Path, series: str | None, purpose: str, files: Sequence[Source] = ()) -> Iterator[Scan]:
    """The volumes of one study, best first. Its `files` are by default all those under `path`."""
    # An archive that could not be listed stands for itself, and opening it again says why.
    is_listed = files and tuple(files) != (Source(str(path)),)
    frames, damaged = read_headers(list(files) if is_listed else sources_under(path))
    for file in damaged:
        if isinstance(file.refusal, AccessError):  # It could be a slice of any series, the best included.
            raise file.refusal
    stacks = stacks_of(frames)
    if not stacks:
        if damaged:
            raise _cut_off(damaged[0])
        found = "only localisers, or images with no position" if frames else "no DICOM image"
        raise RefusedError(f"it holds {found}. Give a DICOM series, or a NIfTI, NRRD or MetaImage file.")
    order = ranked(stacks, series, purpose)
    studies = {stack.tags["StudyInstanceUID"] for stack in (stacks if series is None else order)}
    if len(studies) > 1:
        raise RefusedError(
            f"it holds {len(studies)} studies. Give one study's folder, name a series UID with --series, or use "
            "`gpucad batch`."
        )
    for place, stack in enumerate(order[:MAX_SERIES_TRIED], 1):
        why = "asked for" if series else "the only one" if len(stacks) == 1 else f"choice {place} of {len(stacks)}"
        yield _read_stack(stack, damaged, str(path), f"{describe(stack)}: {why}")
