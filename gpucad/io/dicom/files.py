"""Finding the files of a DICOM study, in folders and archives alike."""

import os
from pathlib import Path

from gpucad.io.files import Source, folders_in, source_at
from gpucad.io.kinds import could_be_dicom
from gpucad.io.unpacking import ClosedError

__all__ = ["Source", "sources_of", "sources_under"]


def sources_of(path: str) -> list[Source]:
    """Every file at or under `path` that could be DICOM.

    A damaged archive or a folder that cannot be listed is refused, since it may hold part of the series. An archive
    that is merely not opened, such as an encrypted one, is left out.
    """
    sources: list[Source] = []
    for folder in folders_in(source_at(Path(path))):
        if folder.refusal and not isinstance(folder.refusal, ClosedError):
            raise folder.refusal
        sources += filter(could_be_dicom, folder.files)
    return sources


def sources_under(path: Path) -> list[Source]:
    """`sources_of`, where a DICOMDIR stands for its folder."""
    return sources_of(str(path.parent if path.name.upper() == "DICOMDIR" and not os.path.isdir(path) else path))
