"""The ids of studies: their places under the root, and as little more as tells them apart."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from gpucad.io.archives import is_archive
from gpucad.io.files import Source
from gpucad.io.fingerprint import digest
from gpucad.text import printable

SHORT_DIGITS = 4
"""Enough to tell a folder's patients apart, and too few to find a patient's number by trying them all."""


def _archive_of(member: str) -> str:
    """The innermost nested archive on a member's path."""
    while member and not is_archive(member):
        member = member.rpartition("/")[0]
    return member


def folder_of(files: Iterable[Source]) -> Source:
    """The deepest folder, on the disk or in an archive, that holds all of `files`."""
    folders = {file.folder for file in files}
    paths = {folder.path for folder in folders}
    if len(paths) == 1:
        return Source(min(paths), posixpath.commonpath([folder.member for folder in folders]))
    return Source(os.path.commonpath(list(paths)))


def without_copies(files: list[Source]) -> list[Source]:
    """A tar or a nested archive beside a study's plain files is most often their backup, and does not move its id."""
    plain = [
        file
        for file in files
        if not file.member or (file.path.lower().endswith(".zip") and not _archive_of(file.member))
    ]
    return plain or files


def id_of(place: Source, root: Path) -> str:
    """The path under `root`, as valid text."""
    relative = Path(place.path).relative_to(root).as_posix()
    name = root.name if relative == "." else relative
    return printable(f"{name}/{place.member}" if place.member else name)


def last_resorts(name: str, place: Source, part: str, root: Path) -> list[str]:
    """Ids that no tag can be read from. No two studies share the second."""
    unique = digest(os.path.relpath(place.path, root), place.member, part)
    return [f"{name}#{digest(part)[:SHORT_DIGITS]}", f"{name}#{unique}"]


def ids_of_dicom(folder: Source, study_uid: str, part: str, root: Path) -> list[str]:
    """A study's ids in order of choice. It moves to the next for as long as another study has the same."""
    whole, inner = id_of(Source(folder.path, _archive_of(folder.member)), root), id_of(folder, root)
    by_uid = [f"{whole}#{printable(study_uid)}"] if study_uid else []
    return [whole, *by_uid, inner, *last_resorts(inner, folder, part, root)]
