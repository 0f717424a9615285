"""Finding a cohort's studies, from file names and DICOM headers alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from gpucad.batch.earlier_outputs import cohort_of, outputs_among, outputs_in
from gpucad.batch.patients import Images
from gpucad.errors import AccessError, RefusedError
from gpucad.io import Input, inputs_of
from gpucad.io.archives import is_archive
from gpucad.io.files import EmptyError, Source, walk, walk_archive
from gpucad.io.fingerprint import digest, stamp_files
from gpucad.io.kinds import EMPTY_FILES, SYSTEM_FILES, could_be_dicom, is_scan, kind_of_other
from gpucad.io.packed import data_sources

__all__ = ["Files", "Listing", "Study", "files_under", "list_files"]
FILES_PER_LISTING = 1000
LISTING_VERSION = 5
"""Part of each listing's key. Raise it when files are sorted otherwise, so that journals' listings are made anew."""
OUR_OUTPUTS = "gpucad's outputs"


@dataclass(frozen=True)
class Study:
    id: str
    path: str
    """Its file or archive, or the deepest folder that holds all its files."""
    stamp: str
    sources: tuple[Source, ...] = ()
    """Its DICOM files, where they were found one by one. Otherwise `path` is read."""
    series: str | None = None
    study_uid: str = ""
    part: str = ""
    """What tells it from other studies at `path`. It is the same from run to run, so `(path, part)` names a study."""
    member: str = ""
    """The volume or surface, if `path` is an archive."""
    refusal: str = ""
    """Why it cannot be read, where that showed in finding it."""
    withheld: bool = False
    """The refusal is the system's, so it may pass."""

    @property
    def source(self) -> str:
        """Its name at the start of refusals, and in `ScanInfo.source`."""
        return str(Source(self.path, self.member))

    def inputs(self, purpose: str, series: str | None = None) -> Iterator[Input]:
        """Its scans, best first for `purpose`. A study that cannot be read raises its refusal here."""
        if self.refusal:
            raise (AccessError if self.withheld else RefusedError)(f"{self.source}: {self.refusal}")
        yield from inputs_of(self.source, purpose, series, self.sources)


class File(TypedDict):
    path: str
    member: str
    study_uid: str
    refusal: str
    withheld: bool


class Listing(TypedDict):
    """What some files are. Journals keep it, as JSON."""

    images: list[Images]
    damaged: list[File]
    """Those that may be DICOM images, and cannot be read."""
    rows: list[File]
    """Those that are a row by themselves: a scan, or a refusal."""
    empty: list[File]
    """Those with a refusal are named like slices."""
    passed_over: dict[str, int]


@dataclass(frozen=True)
class Files:
    """An archive, or some files of one folder, whose content must say what they are."""

    paths: tuple[str, ...]
    purpose: str
    data: tuple[str, ...] = ()
    """Those among them that a volume's header names."""

    @cached_property
    def key(self) -> str:
        return digest(LISTING_VERSION, self.purpose, self.paths[0], stamp_files(self.paths), self.data)


def _listing(**parts: Any) -> Listing:
    return Listing(images=[], damaged=[], rows=[], empty=[], passed_over=Counter()) | parts  # type: ignore[return-value]


def _file(source: Source, refusal: RefusedError | None = None, study_uid: str = "") -> File:
    withheld = isinstance(refusal, AccessError)
    return File(
        path=source.path, member=source.member, study_uid=study_uid, refusal=str(refusal or ""), withheld=withheld
    )


def is_withheld(listing: Listing) -> bool:
    """Whether the system kept some of its files back, so that it may come out otherwise next time."""
    return any(file["withheld"] for file in (*listing["damaged"], *listing["rows"]))


def _parted(files: list[Source], is_first: Callable[[Source], bool]) -> tuple[list[Source], list[Source]]:
    first: list[Source] = []
    second: list[Source] = []
    for file in files:
        (first if is_first(file) else second).append(file)
    return first, second


def files_under(root: Path, out: Path, purpose: str) -> Iterator[Files | Listing]:
    """A listing of what names alone settle, and the other files in groups, for `list_files`."""
    # Files that a ledger or a header names may lie further down, so they are remembered until they are met.
    ours: set[str] = set()
    data: set[str] = set()

    def is_this_runs(folder: str) -> bool:
        return cohort_of(folder, out) == str(out)

    for folder in walk(root, skip=is_this_runs):
        if folder.refusal:
            yield _listing(rows=[_file(folder.place, folder.refusal)])
            continue
        ours |= outputs_in(folder, out)
        files = [file for file in folder.files if file.path not in ours]
        # What this run writes is not counted, or no two runs would agree.
        outputs = 0 if Path(folder.place.path) == out else len(folder.files) - len(files)
        scans, rest = _parted(files, lambda file: is_scan(file.path, purpose))
        archives, others = _parted(rest, lambda file: is_archive(file.path))
        data |= {source.path for scan in scans for source in data_sources(scan)}
        yield _listing(rows=list(map(_file, scans)), passed_over={SYSTEM_FILES: folder.clutter, OUR_OUTPUTS: outputs})
        yield from (Files((archive.path,), purpose) for archive in archives)
        for first in range(0, len(others), FILES_PER_LISTING):
            paths = tuple(file.path for file in others[first : first + FILES_PER_LISTING])
            yield Files(paths, purpose, tuple(path for path in paths if path in data))
        for remembered in (ours, data):
            remembered.difference_update(file.path for file in folder.files)


def _add_dicom(listing: Listing, sources: Iterable[Source], data: set[Source]) -> set[Source]:
    """Gives those of `sources` that are DICOM images, or may be."""
    # Imported here, since a rerun reads no header and pydicom takes a fifth of its time to load.
    from gpucad.batch.images import images_of
    from gpucad.io.dicom.headers import read_headers

    frames, damaged = read_headers(list(filter(could_be_dicom, sources)))
    first_frames = {frame.source: frame for frame in reversed(frames)}
    listing["images"] += images_of(first_frames.values())
    for file in damaged:
        if not isinstance(file.refusal, EmptyError):
            listing["damaged"].append(_file(file.source, file.refusal, file.study_uid))
        elif file.source not in data:
            listing["empty"].append(_file(file.source, file.refusal))
    return {*first_frames, *(file.source for file in damaged)}


def _add_files(listing: Listing, sources: list[Source], data: set[Source], purpose: str) -> None:
    """`data` are part of a volume's row, unless they are DICOM."""
    images: set[Source] = set()
    for first in range(0, len(sources), FILES_PER_LISTING):  # An archive's headers are not all held at once.
        images |= _add_dicom(listing, sources[first : first + FILES_PER_LISTING], data)
    for source in sources:
        if source in images or source in data:
            continue
        kind = kind_of_other(source, purpose)
        if isinstance(kind, RefusedError):
            listing["rows"].append(_file(source, kind))
        elif kind == EMPTY_FILES:
            listing["empty"].append(_file(source))
        elif kind:
            listing["passed_over"][kind] += 1


def list_files(files: Files) -> Listing:
    listing = _listing()
    if not is_archive(files.paths[0]):
        _add_files(listing, list(map(Source, files.paths)), set(map(Source, files.data)), files.purpose)
        return listing
    for folder in walk_archive(files.paths[0]):
        ours, members = _parted(folder.files, outputs_among(folder.files).__contains__)
        scans, others = _parted(members, lambda file: is_scan(file.name, files.purpose))
        listing["passed_over"][OUR_OUTPUTS] += len(ours)
        listing["rows"] += [_file(folder.place, folder.refusal)] if folder.refusal else map(_file, scans)
        listing["passed_over"][SYSTEM_FILES] += folder.clutter
        _add_files(listing, others, {source for scan in scans for source in data_sources(scan)}, files.purpose)
    listing["passed_over"] = +Counter(listing["passed_over"])
    if not any(listing.values()):
        listing["passed_over"]["empty archives"] = 1
    return listing


def unlisted(files: Files, cause: str) -> Listing:
    """Files whose listing crashed or ran out of time still get a row, which is tried again."""
    if is_archive(files.paths[0]):
        refusal = AccessError(f"it could not be listed: {cause}. Unpack it, or raise --timeout.")
        return _listing(rows=[_file(Source(files.paths[0]), refusal)])
    refusal = AccessError(f"its files could not be listed: {cause}. Run the same command to try it again.")
    return _listing(damaged=[_file(Source(path), refusal) for path in files.paths])
