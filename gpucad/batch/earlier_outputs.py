"""Telling gpucad's own outputs from the scans that they lie among."""

import os
import re
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from gpucad.errors import RefusedError
from gpucad.io.files import Folder, Source
from gpucad.io.output import PREVIOUS, written_by_us
from gpucad.io.ownership import JOURNAL, LEDGER, PREVIOUS_RESULT, RESULT
from gpucad.io.unpacking import refusing

SIGNS = {
    LEDGER, RESULT, PREVIOUS_RESULT, "report.html", "sections.csv", "surface.stl", "centrelines.vtp", "seg.dcm",
    "sr.dcm", "sacs.stl", "evaluation.json",
}  # fmt: skip
"""A folder of outputs has a ledger or, from release 0.1, one of the others. Other folders are spared the search."""
LABEL_MAPS = {"labels.nii.gz", "mask.nii.gz"}
DEMO_SCANS = {"chest.nii.gz", "angiogram.nii.gz"}
"""gpucad wrote them, but as scans."""
SCAN_FOLDER = re.compile(r"[\w-]*-[0-9a-f]{10}")
"""One scan's outputs, in a cohort's `scans` folder."""


def _is_cohort(folder: str, out: Path) -> bool:
    return Path(folder) == out or os.path.exists(os.path.join(folder, JOURNAL))


def cohort_of(folder: str, out: Path) -> str | None:
    """The cohort, if this is the folder of one of its scans' outputs, or lies in one."""
    before, found, after = folder.rpartition(f"{os.sep}scans{os.sep}")
    name = after.split(os.sep)[0]
    if not (found and SCAN_FOLDER.fullmatch(name) and _is_cohort(before, out)):
        return None
    with suppress(OSError):  # A patient's folder, such as pt-0012345678, can have such a name too.
        if set(os.listdir(before + found + name)) <= SIGNS | LABEL_MAPS | {PREVIOUS}:
            return before
    return None


def outputs_in(folder: Folder, out: Path) -> set[str]:
    """The paths of gpucad's outputs, in this folder or, once they are set aside, below it."""
    place = folder.place.path
    if cohort_of(place, out):
        return {file.path for file in folder.files}
    present = {file.name for file in folder.files}
    names = {name for name in present if name.startswith((JOURNAL, LEDGER))}
    if present & SIGNS:
        names |= written_by_us(Path(place)) - DEMO_SCANS
    return {os.path.join(place, *name.split("/")) for name in names}


def outputs_among(members: list[Source]) -> set[Source]:
    """The outputs in an archive. Where a folder looks like a result's, a copy of it is judged as one on a disk is."""
    by_folder: dict[Source, dict[str, Source]] = defaultdict(dict)
    for member in members:
        if (name := member.name.rpartition("/")[2]) in SIGNS or name in LABEL_MAPS:
            by_folder[member.folder][name] = member
    found: set[Source] = set()
    for named in by_folder.values():
        if named.keys() & SIGNS:
            found |= {named[name] for name in _written_by_us(named) if name in named}
    return found


def _written_by_us(members: dict[str, Source]) -> set[str]:
    # What cannot be unpacked is taken for the user's, and its row will say what is wrong.
    with suppress(RefusedError), refusing("it"), tempfile.TemporaryDirectory(prefix="gpucad-") as folder:
        for name, member in members.items():
            with open(os.path.join(folder, name), "wb") as copy:
                member.copy_to(copy, decompress=False)
        return written_by_us(Path(folder)) | {LEDGER}
    return set()
