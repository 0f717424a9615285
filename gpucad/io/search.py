"""Reading the one scan in a folder, an archive or a file whose name does not say what it is."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpucad.errors import AccessError, RefusedError
from gpucad.io.dicom import read_study
from gpucad.io.dicom.headers import read_headers
from gpucad.io.dicom.stacks import stacks_of
from gpucad.io.files import EmptyError, Source, folders_in
from gpucad.io.kinds import EMPTY_FILES, SURFACES, could_be_dicom, is_scan, kind_of_other
from gpucad.io.meshes import Mesh
from gpucad.io.packed import read_packed
from gpucad.scan import Scan

NAMES_SHOWN = 3


def _holds_dicom(files: list[Source], *, whole_series: bool) -> bool:
    """Whether any is an image or a damaged one. With `whole_series`, a screenshot or a segmentation does not count."""
    candidates = list(filter(could_be_dicom, files))
    if not whole_series:
        return any(any(read_headers([file])) for file in candidates)
    frames, damaged = read_headers(candidates)
    if any(not isinstance(file.refusal, EmptyError) for file in damaged):
        return True
    return any(stack.tags["Modality"] != "SEG" for stack in stacks_of(frames))


def _choose_one(scans: list[Source], place: Source) -> RefusedError:
    names = [os.path.relpath(str(scan), str(place)) for scan in scans[:NAMES_SHOWN]]
    listed = ", ".join(names) + (f" and {len(scans) - len(names)} more" if len(scans) > len(names) else "")
    return RefusedError(
        f"it holds no DICOM image, but {listed}. Give one scan's path, such as {scans[0]}, or use `gpucad batch`."
    )


def _why_unread(files: list[Source], place: Source, purpose: str) -> RefusedError | None:
    kinds = [kind_of_other(file, purpose) for file in files]
    for file, kind in zip(files, kinds, strict=True):
        if isinstance(kind, RefusedError):
            return kind if file == place else type(kind)(f"{os.path.relpath(str(file), str(place))}: {kind}")
    if kinds == [SURFACES]:
        return RefusedError("it is a surface, not a volume. Give a CT volume, or use `gpucad vessels analyze`.")
    if EMPTY_FILES in kinds:
        return RefusedError(f"{'it is' if files == [place] else 'its files are'} empty. Copy the scan again.")
    return None


def _instead_of_dicom(place: Source, purpose: str, refusal: RefusedError) -> Scan | Mesh:
    """The one volume of an archive that holds no DICOM series, or else the truest refusal."""
    folders = list(folders_in(place))
    files = [file for folder in folders for file in folder.files]
    scans = [file for file in files if is_scan(file.name, purpose)]
    is_archive = not os.path.isdir(str(place))
    if _holds_dicom(files, whole_series=bool(scans) and is_archive):
        raise refusal
    unopened = next((folder.refusal for folder in folders if folder.refusal), None)
    if unopened:
        raise unopened
    if len(scans) == 1 and is_archive:
        return read_packed(scans[0], purpose)
    if scans:
        raise _choose_one(scans, place)
    if place.member and not files:
        raise RefusedError(f"the archive holds no {place.member}. Check the path.")
    raise _why_unread(files, place, purpose) or refusal


def scans_in(place: Source, purpose: str, series: str | None) -> Iterator[Scan | Mesh]:
    """DICOM comes first, since a volume beside it is most often its mask."""
    scans = read_study(Path(str(place)), series, purpose)
    try:
        best: Scan | Mesh = next(scans)
    except AccessError:
        raise
    except RefusedError as refusal:
        best = _instead_of_dicom(place, purpose, refusal)
    yield best
    del best  # Its voxels are not held while the next series is read.
    yield from scans
