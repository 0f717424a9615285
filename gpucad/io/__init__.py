"""Reading input files, and writing bytes safely. Nothing outside this package opens a scan or a table."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from gpucad.errors import RefusedError, naming
from gpucad.io.volumes import is_volume_file, read_volume
from gpucad.scan import Scan

__all__ = ["first_accepted", "read_scan", "scans_in"]
T = TypeVar("T")


def scans_in(path: str | os.PathLike[str], *, series: str | None = None, purpose: str = "calcium") -> Iterator[Scan]:
    """The usable volumes at `path`, best first for `purpose` ("calcium" or "vessels"), each read when asked for."""
    path = Path(path)
    with naming(path):
        if not path.exists():
            raise RefusedError("there is no such file or folder. Check the path.")
        if is_volume_file(path):
            yield read_volume(path)
        else:
            from gpucad.io.dicom import read_study

            yield from read_study(path, series, purpose)


def read_scan(path: str | os.PathLike[str], *, series: str | None = None, purpose: str = "calcium") -> Scan:
    """Read a NIfTI, NRRD or MetaImage file, or DICOM as a folder, zip archive, DICOMDIR or multi-frame file.

    Of a study with several series it reads the best for `purpose`, or the one whose UID, number or description is
    `series`. Raises `RefusedError`, with the cause, for anything that is not one whole volume.
    """
    return next(scans_in(path, series=series, purpose=purpose))


def first_accepted(scans: Iterable[Scan], work: Callable[[Scan], T]) -> T:
    """Work on a study's best series, and on the next if it is refused, since contrast often shows
    only in the pixels.
    """
    refusals: list[RefusedError] = []
    try:
        for scan in scans:
            try:
                with naming(scan.info.source):
                    return work(scan)
            except RefusedError as refusal:
                refusals.append(refusal)
    except RefusedError:
        if not refusals:
            raise
    raise refusals[0]
