"""Finding the files of a DICOM study, in folders and zip archives alike."""

import io
import os
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from gpucad.errors import RefusedError

MAX_MEMBER_BYTES = 4 << 30


@lru_cache(maxsize=2)
def _archive(path: str, modified_ns: int, process: int) -> zipfile.ZipFile:
    """An open archive. The other arguments keep a changed file, or a forked process, from sharing it."""
    return zipfile.ZipFile(path)


@dataclass(frozen=True, order=True)
class Source:
    """A file, or a member of a zip archive."""

    path: str
    member: str = ""

    @property
    def name(self) -> str:
        return self.member or os.path.basename(self.path)

    def open(self) -> BinaryIO:
        if not self.member:
            return open(self.path, "rb")
        archive = _archive(self.path, os.stat(self.path).st_mtime_ns, os.getpid())
        if archive.getinfo(self.member).file_size > MAX_MEMBER_BYTES:
            raise OSError(f"it unpacks to more than {MAX_MEMBER_BYTES >> 30} GiB")
        return io.BytesIO(archive.read(self.member))


def is_clutter(name: str) -> bool:
    """Files that operating systems leave beside the real ones."""
    return name.startswith("._") or name in ("__MACOSX", ".DS_Store")


def walk(
    root: Path, skip: Callable[[str], bool] = lambda _: False, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` with its files, in a fixed order. Links are followed, but each folder comes once."""
    seen = set()
    for folder, folders, names in os.walk(root, onerror=on_error, followlinks=True):
        real = os.path.realpath(folder)
        wanted = real not in seen and not skip(folder)
        folders[:] = sorted(name for name in folders if wanted and not is_clutter(name))
        if wanted:
            seen.add(real)
            yield folder, sorted(name for name in names if not is_clutter(name))


def sources_of(path: str) -> list[Source]:
    """The members of a zip archive, or the file itself."""
    if not path.lower().endswith(".zip"):
        return [Source(path)]
    try:
        names = _archive(path, os.stat(path).st_mtime_ns, os.getpid()).namelist()
    except (OSError, zipfile.BadZipFile) as error:
        name = os.path.basename(path)
        raise RefusedError(f"the archive {name} is cut off or damaged ({error}). Copy it again.") from None
    return [
        Source(path, name) for name in sorted(names) if name[-1] != "/" and not any(map(is_clutter, name.split("/")))
    ]


def sources_under(path: Path) -> list[Source]:
    """Every file that `path` stands for. A DICOMDIR stands for its folder."""
    if path.name.upper() == "DICOMDIR" and path.is_file():
        path = path.parent
    if not path.is_dir():
        return sources_of(str(path))
    return [
        source for folder, names in walk(path) for name in names for source in sources_of(os.path.join(folder, name))
    ]
