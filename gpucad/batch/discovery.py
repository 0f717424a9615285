"""Finding a cohort's studies, from file names and DICOM headers alone."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpucad.errors import RefusedError
from gpucad.io import Input, inputs_of
from gpucad.io.dicom.files import Source, sources_of, walk
from gpucad.io.dicom.headers import read_headers
from gpucad.io.fingerprint import digest, stamp_files
from gpucad.io.meshes import SUFFIXES as MESH_SUFFIXES
from gpucad.io.volumes import SUFFIXES as VOLUME_SUFFIXES

FILES_PER_LISTING = 1000
Listing = dict[str, list[tuple[str, str]]]
"""By study UID, the path and archive member of each file. Files that name no study are under the empty key."""


@dataclass(frozen=True)
class Study:
    id: str
    path: str
    stamp: str
    sources: tuple[Source, ...] = ()
    """Its DICOM files, where they were found one by one. Otherwise `path` is read."""
    series: str | None = None
    study_uid: str = ""
    part: str = ""
    """What tells it from other studies at `path`. It is the same from run to run, so `(path, part)` names a study."""

    def inputs(self, purpose: str, series: str | None = None) -> Iterator[Input]:
        """Its scans, best first for `purpose`. A study that cannot be read raises its refusal here."""
        return inputs_of(self.path, purpose, series, self.sources)


@dataclass(frozen=True)
class Files:
    """Some files of one folder."""

    paths: tuple[str, ...]
    is_scan: bool = False

    @property
    def key(self) -> str:
        return digest(self.paths[0], stamp_files(self.paths))


def files_under(root: Path, out: Path, pipeline: str) -> Iterator[Files]:
    """Each volume, surface and archive on its own, and other files in groups. Earlier results are passed over."""
    suffixes = VOLUME_SUFFIXES + (MESH_SUFFIXES if pipeline == "vessels" else ())

    def is_results(folder: str) -> bool:
        return folder != str(root) and (Path(folder) == out or os.path.exists(os.path.join(folder, "journal.sqlite")))

    def unreadable(error: OSError) -> None:
        raise RefusedError(
            f"{error.filename}: the folder cannot be listed ({error.strerror}). Make it readable, or use a manifest."
        )

    for folder, names in walk(root, is_results, unreadable):
        if {"result.json", "report.html"} & set(names):
            names = [
                name
                for name in names
                if name not in ("labels.nii.gz", "mask.nii.gz", "surface.stl", "centrelines.vtp", "seg.dcm")
            ]
        others = []
        for path in (os.path.join(folder, name) for name in names):
            if path.lower().endswith((*suffixes, ".zip")):
                yield Files((path,), is_scan=not path.lower().endswith(".zip"))
            elif os.path.isfile(path) or not os.path.exists(path):  # Not a pipe or a device.
                others.append(path)
        for first in range(0, len(others), FILES_PER_LISTING):
            yield Files(tuple(others[first : first + FILES_PER_LISTING]))


def list_studies(files: Files) -> Listing:
    try:
        frames, damaged = read_headers([source for path in files.paths for source in sources_of(path)])
    except RefusedError:
        return unlisted(files)
    studies: dict[str, dict[Source, None]] = defaultdict(dict)
    for frame in frames:
        studies[frame.tags["StudyInstanceUID"]][frame.source] = None
    whole = {uid: {Path(source.path, source.member).parent for source in sources} for uid, sources in studies.items()}
    for file in damaged:  # It goes with the studies beside it that it could belong to, so that none is scored short.
        folder = Path(file.source.path, file.source.member).parent
        for uid in [uid for uid, folders in whole.items() if uid.startswith(file.study_uid) and folder in folders] or [
            file.study_uid
        ]:
            studies[uid][file.source] = None
    return {uid: [(source.path, source.member) for source in sources] for uid, sources in studies.items()}


def unlisted(files: Files) -> Listing:
    """Files whose headers could not be read still get a row, which will say why."""
    return {"": [(path, "") for path in files.paths]}


def place_of(files: list[tuple[str, str]]) -> str:
    """The archive, or the deepest folder, that holds all of a study's files."""
    archives = {path for path, _ in files}
    if len(archives) == 1 and min(archives).lower().endswith(".zip"):
        return min(archives)
    return os.path.commonpath([os.path.dirname(path) for path in archives])


def id_of(path: str, root: Path) -> str:
    """The path under `root`, as valid text."""
    relative = Path(path).relative_to(root).as_posix()
    return printable(root.name if relative == "." else relative)


def printable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()
