"""Telling gpucad's own outputs from the scans that they lie among."""

import os
import re
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from gpucad.errors import RefusedError
from gpucad.io.files import Folder, Source
from gpucad.io.output import written_by_us
from gpucad.io.ownership import LEDGER, RESULT
from gpucad.io.unpacking import refusing

JOURNAL = "journal.sqlite"
OUTPUT_ENDINGS = (".json", ".html", ".nii.gz", ".stl", ".vtp", "seg.dcm", "sr.dcm")
"""Every folder of outputs has one, which spares folders of DICOM the search."""
MAX_RESULT_BYTES = 1 << 30
"""A folder in an archive that holds more is mostly the user's, and is not unpacked to be judged."""
SCAN_FOLDER = re.compile(r"[\w-]*-[0-9a-f]{10}")
"""One scan's outputs, in a cohort's `scans` folder."""


def _is_cohort(folder: str, out: Path) -> bool:
    return Path(folder) == out or os.path.exists(os.path.join(folder, JOURNAL))


def cohort_of(folder: str, out: Path) -> str | None:
    """The cohort, if this is the folder of one of its scans' outputs, or lies in one."""
    before, found, after = folder.rpartition(f"{os.sep}scans{os.sep}")
    return before if found and SCAN_FOLDER.fullmatch(after.split(os.sep)[0]) and _is_cohort(before, out) else None


def outputs_in(folder: Folder, out: Path) -> set[str]:
    """The paths of gpucad's outputs, in this folder or, once they are set aside, below it."""
    place, paths = folder.place.path, [file.path for file in folder.files]
    if cohort_of(place, out):
        return set(paths)
    names = {name for name in map(os.path.basename, paths) if name.startswith((JOURNAL, LEDGER))}
    if any(path.endswith(OUTPUT_ENDINGS) for path in paths):
        names |= written_by_us(Path(place))
    return {os.path.join(place, *name.split("/")) for name in names}


def outputs_among(members: list[Source]) -> set[Source]:
    """The outputs in an archive. Where a folder looks like a result's, a copy of it is judged as one on a disk is."""
    by_folder: dict[Source, dict[str, Source]] = defaultdict(dict)
    for member in members:
        if member.name.endswith(OUTPUT_ENDINGS):
            by_folder[member.folder][os.path.basename(member.name).replace(":", "_")] = member
    found: set[Source] = set()
    for named in by_folder.values():
        if LEDGER in named or RESULT in named:
            found |= {named[name] for name in _written_by_us(named) if name in named}
    return found


def _written_by_us(members: dict[str, Source]) -> set[str]:
    # What cannot be unpacked is taken for the user's, and its row will say what is wrong.
    with suppress(RefusedError), refusing("it"), tempfile.TemporaryDirectory(prefix="gpucad-") as folder:
        room = MAX_RESULT_BYTES
        for name, member in members.items():
            with open(os.path.join(folder, name), "wb") as copy:
                member.copy_to(copy, decompress=False)
                room -= copy.tell()
            if room < 0:
                return set()
        return written_by_us(Path(folder)) | {LEDGER}
    return set()
