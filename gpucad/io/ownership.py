"""Which of a folder's files gpucad wrote, and so may replace.

A hidden ledger in each output folder holds their checksums. A file that has been changed since is the user's.
"""

import hashlib
import json
import os
import re
from enum import StrEnum
from pathlib import Path

JOURNAL = "journal.sqlite"
LEDGER = ".gpucad-files.json"
RESULT, PREVIOUS_RESULT = "result.json", "result.previous.json"
ENDS_BYTES = 2048
"""A file's signature lies this near its start or its end."""
WRITTEN_WITHIN_S = 60
"""One run's files are written, or copied, within this of each other."""


class Kind(StrEnum):
    """The sets of files that can share a folder. Each is replaced as a whole."""

    result = "result"
    cohort = "cohort"
    evaluation = "evaluation"
    demo = "demo"


Owned = dict[str, set[tuple[str, str]]]
"""By kind, each file's name and checksum. While a set is being replaced, a name has two."""

_OUR_GZIP = rb"\A\x1f\x8b\x08\0{6}\xff"  # No name, time or level: other writers of NIfTI set at least one.
_OUR_JSON = rb'\A\{\n "format_version": \d+,\n "(%s)": '
_OUR_PAGE = rb'<title>(%s).*<footer class="quiet">gpucad '
_PLOT = rb"\A\x89PNG.*Matplotlib"
_SIGNATURES = {
    Kind.result: {
        **dict.fromkeys((RESULT, PREVIOUS_RESULT), _OUR_JSON % b"agatston|length_mm"),
        "report.html": _OUR_PAGE % b"Coronary calcium|Vessel",
        "sections.csv": rb"\Abranch,s_mm,x_mm,[\w,]+,probability\n",
        **dict.fromkeys(("surface.stl", "sacs.stl"), rb"\Agpucad lumen\. "),
        "centrelines.vtp": rb'\A<\?xml version="1.0"\?>\n<VTKFile[^>]*>\n<PolyData>\n<FieldData><Array.*"Radius"',
        **dict.fromkeys(("seg.dcm", "sr.dcm"), rb"\x08\0\x70\0LO\x06\0gpucad"),
        **dict.fromkeys(("labels.nii.gz", "mask.nii.gz"), _OUR_GZIP),
    },
    Kind.cohort: {
        "results.csv": rb"\Aid,path,study_uid,series_uid,status,[\w,]+,series_choice,outputs\n",
        "summary.json": _OUR_JSON % b"pipeline",
        "report.html": _OUR_PAGE % b"Cohort: ",
        "cohort.h5": rb"\A\x89HDF",
    },
    Kind.evaluation: {
        "evaluation.json": _OUR_JSON % b"counts",
        "scans.csv": rb"\Aid,reference_agatston,agatston,lesions,found,false_positives[,\n]",
        "errors.csv": rb"\Aid,error,label,x_mm,y_mm,z_mm,agatston,probability\n",
        "trees.csv": rb"\Aid,kind,marks,found,false_alarms\n",
        **dict.fromkeys(("froc.png", "froc-stenosis.png", "froc-aneurysm.png"), _PLOT),
        **dict.fromkeys(("roc.png", "sammon.png", "bland-altman.png"), _PLOT),
    },
    Kind.demo: dict.fromkeys(("chest.nii.gz", "angiogram.nii.gz"), _OUR_GZIP),
}
"""How files begin and end in folders with no ledger, as release 0.1 left them."""
_COMMON_FORMATS = (".nii.gz", ".png", ".h5")
"""Their signatures could be another program's, so they count only among other signs of gpucad."""
_SIGNS = {
    Kind.result: f"../../{JOURNAL}",
    Kind.cohort: JOURNAL,
    Kind.demo: "calcium/report.html",
}


def checksum(path: Path) -> str | None:
    """None for anything but a plain file that can be read."""
    try:
        if path.is_symlink() or not path.is_file():
            return None
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _is_signed(path: Path, signature: bytes) -> bool:
    try:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            start = file.read(ENDS_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - ENDS_BYTES, len(start)))
            return bool(re.search(signature, start + file.read(), re.DOTALL))
    except OSError:
        return False


def is_bench_file(path: Path) -> bool:
    return _is_signed(path, _OUR_JSON % b"hardware")


def _is_edited(folder: Path, name: str, names: list[str]) -> bool:
    """A table keeps its signature when its cells are edited, but is then newer than all that was written with it."""
    others = [(folder / other).stat().st_mtime for other in names if other != name]
    return name.endswith(".csv") and bool(others) and (folder / name).stat().st_mtime > max(others) + WRITTEN_WITHIN_S


def _recognised(folder: Path) -> Owned:
    found: Owned = {}
    for kind, signatures in _SIGNATURES.items():
        names = [name for name, signature in signatures.items() if _is_signed(folder / name, signature)]
        names = [name for name in names if not _is_edited(folder, name, names)]
        is_plainly_ours = any(not name.endswith(_COMMON_FORMATS) for name in names)
        if is_plainly_ours or (names and kind in _SIGNS and (folder / _SIGNS[kind]).exists()):
            found[kind] = {(name, digest) for name in names if (digest := checksum(folder / name))}
    return found


def _listed(folder: Path) -> Owned | None:
    try:
        stored = json.loads((folder / LEDGER).read_bytes())["files"]
        return {
            kind: {(name, digest) for name, digest in files if _is_inside(name) and checksum(folder / name) == digest}
            for kind, files in stored.items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _is_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def owned(folder: Path) -> Owned:
    """The files that are still as gpucad wrote them."""
    listed = _listed(folder)
    return _recognised(folder) if listed is None else listed


def is_intact(folder: Path, ledger_checksum: str) -> bool:
    """Whether nothing has been written there since, and no file deleted. It reads the ledger alone."""
    if checksum(folder / LEDGER) != ledger_checksum:
        return False
    stored = json.loads((folder / LEDGER).read_bytes())["files"]
    return all((folder / name).exists() for files in stored.values() for name, _ in files)


def ledger_text(files: Owned) -> str:
    return json.dumps({"format_version": 1, "files": {kind: sorted(each) for kind, each in files.items() if each}})
