"""Files in folders and in archives, listed and opened alike."""

import io
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, BinaryIO

from gpucad.errors import AccessError, RefusedError
from gpucad.io.archives import Archive, is_archive, open_archive, split_refusal
from gpucad.io.unpacking import (
    COPY_BYTES,
    HEAD_BYTES,
    ClosedError,
    Copier,
    decompressed,
    is_compressed,
    past_the_limit,
    refusing,
    temporary_file,
    unpacked_name,
)

MAX_MEMBER_BYTES = 4 << 30
MAX_DEPTH = 4
"""Archives one inside another: a delivery, a patient, a study and a series."""
MAX_GROWTH = 1100
"""Deflate packs at best 1032 to 1, so only an archive built to exhaust its reader grows more."""
LEAST_MEMBER_BYTES = 4096
"""What a member counts for in that growth, since even an empty one takes time."""
KEPT_OPEN, KEPT_BYTES = 8, 1 << 30
"""The most archives, and unpacked bytes, that a process keeps for later reads, besides the last `MAX_DEPTH` used."""
SYSTEM_FOLDERS = (
    "lost+found",
    "System Volume Information",
    "$RECYCLE.BIN",
    ".Trashes",
    ".Spotlight-V100",
    ".fseventsd",
)
"""At the top of a disk, and closed to ordinary users."""
SLICE_NAME = re.compile(r"\.(dcm|dic|dicom|ima)$|^(?!\.)(?=.*\d)(?!.*\.[^.]*[a-z][^.]*$)", re.IGNORECASE)
"""It has a DICOM suffix, or else a number in it and no letter in its suffix."""


class EmptyError(RefusedError):
    """A file that is named like a slice holds nothing, or only zeros, as a copy that failed leaves it."""


def _is_blank(file: BinaryIO) -> bool:
    block = file.read(HEAD_BYTES)
    while block and block.count(0) == len(block):
        block = file.read(COPY_BYTES)
    return not block


@dataclass(frozen=True, order=True)
class Source:
    """A file, or a member of an archive. The name of a member of a nested archive runs through that archive's."""

    path: str
    member: str = ""

    def __str__(self) -> str:
        return os.path.join(self.path, self.member) if self.member else self.path

    @property
    def name(self) -> str:
        return self.member or os.path.basename(self.path)

    @property
    def folder(self) -> "Source":
        if self.member:
            return Source(self.path, self.member.rpartition("/")[0])
        return Source(os.path.dirname(self.path))

    def inside(self, name: str) -> "Source":
        """A member of this archive, or of this folder in an archive."""
        return Source(self.path, f"{self.member}/{name}" if self.member else name)

    def beside(self, name: str) -> "Source":
        return self.folder.inside(name) if self.member else Source(os.path.join(self.folder.path, name))

    def open(self) -> BinaryIO:
        """Its content, for a DICOM reader. What is packed is unpacked to its end first, which checks its checksum."""
        file = self._whole()
        try:
            if _is_blank(file) and SLICE_NAME.search(unpacked_name(os.path.basename(self.name))):
                raise EmptyError(
                    f"the file {self.name} is cut off or damaged (it is empty). Copy it again, or remove it."
                )
            file.seek(0)
        except BaseException:
            file.close()
            raise
        return file

    def _whole(self) -> BinaryIO:
        if is_compressed(self.member or self.path):
            self.copy_to(whole := io.BytesIO(), decompress=True)
            whole.seek(0)
            return whole
        if not self.member:
            return open(self.path, "rb")
        with self._stored() as file:
            return io.BytesIO(file.read())

    def head(self) -> bytes:
        """The start of its content."""
        with self._content() as file:
            return file.read(HEAD_BYTES)

    def copy_to(self, out: IO[bytes], *, decompress: bool) -> None:
        with self._content() if decompress else self._stored() as file:
            Copier(file, out, f"the file {self.name}", MAX_MEMBER_BYTES).finish()

    def is_file(self) -> bool:
        if not self.member:
            return os.path.lexists(self.path) and not os.path.isdir(self.path)
        return _holder_of(self) is not None

    def _stored(self) -> AbstractContextManager[IO[bytes]]:
        if not self.member:
            return open(self.path, "rb")
        if (held := _holder_of(self)) is None:
            raise RefusedError(f"the archive holds no {self.member}. Check the path.")
        archive, name = held
        if archive.size_of(name) > MAX_MEMBER_BYTES:
            raise past_the_limit(f"the file {self.name}", MAX_MEMBER_BYTES)
        return archive.reading(name)

    @contextmanager
    def _content(self) -> Iterator[IO[bytes]]:
        with self._stored() as file:
            yield decompressed(file) if is_compressed(self.name) else file


_open_archives: OrderedDict[tuple[Source, tuple[int, ...]], Archive] = OrderedDict()
_opening = threading.RLock()


def _open_anew(source: Source) -> Archive:
    what = f"the archive {source.name}"
    if not source.member and os.path.exists(os.path.splitext(source.path)[0] + ".z01"):
        raise split_refusal(what)
    with ExitStack() as files:
        if not source.member:
            return open_archive(files.enter_context(open(source.path, "rb")), source.name, files)
        copy = files.enter_context(temporary_file(what))
        source.copy_to(copy, decompress=False)
        size = copy.tell()
        copy.seek(0)
        archive = open_archive(copy, source.name, files)
        archive.temporary_bytes += size
        return archive


def _opened(source: Source) -> Archive:
    """An archive, kept open for the reads that follow. A changed file, or a forked process, does not share it."""
    status = os.stat(source.path)
    key = source, (status.st_mtime_ns, status.st_ctime_ns, status.st_size, os.getpid())
    with _opening:
        if key in _open_archives:
            _open_archives.move_to_end(key)
            return _open_archives[key]
        with refusing(f"the archive {source.name}"):
            archive = _open_archives[key] = _open_anew(source)
        while len(_open_archives) > MAX_DEPTH and (
            len(_open_archives) > KEPT_OPEN
            or sum(kept.temporary_bytes for kept in _open_archives.values()) > KEPT_BYTES
        ):
            _open_archives.popitem(last=False)
        return archive


def _holder_of(source: Source) -> tuple[Archive, str] | None:
    """The innermost archive that holds a member, and the member's name in it."""
    holder, name = Source(source.path), source.member
    while name not in (archive := _opened(holder)).members:
        folders = (name[:end] for end, letter in enumerate(name) if letter == "/")
        inner = next((folder for folder in folders if folder in archive.members and is_archive(folder)), None)
        if inner is None:
            return None
        holder, name = holder.inside(inner), name[len(inner) + 1 :]
    return archive, name


def source_at(path: Path) -> Source:
    """What `path` names. It may run through an archive, as `scans.zip/a.nii` does."""
    try:
        path.stat()
        return Source(str(path))
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise AccessError("it is a link that leads nowhere. Mount its disk or mend it, and try again.") from None
        for parent in path.parents:
            if is_archive(parent.name) and os.path.isfile(parent):
                return Source(str(parent), path.relative_to(parent).as_posix())
        raise RefusedError("there is no such file or folder. Check the path.") from None
    except OSError as error:
        raise AccessError.of(error) from None


def is_clutter(name: str) -> bool:
    """Files that operating systems leave beside the real ones."""
    return name.startswith("._") or name in ("__MACOSX", ".DS_Store")


@dataclass
class Folder:
    """The files that lie directly in a folder, or anywhere in an archive but not in those nested in it."""

    place: Source
    files: list[Source] = field(default_factory=list)
    clutter: int = 0
    """How many more there are that a system left, or that are pipes or devices."""
    refusal: RefusedError | None = None
    """Why it cannot be listed."""


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A link to nowhere counts, since the disk that it leads to may come back."""
    try:
        return entry.is_file() or not os.path.exists(entry)
    except OSError:
        return True


def _listed(path: str) -> tuple[Folder, list[str]]:
    """A folder's files, and the paths of its folders."""
    folder, paths, inner = Folder(Source(path)), [], []
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if _is_folder(entry):
                    if is_clutter(entry.name):
                        folder.clutter += sum(len(names) for _, _, names in os.walk(entry))
                    else:
                        inner.append(entry.path)
                elif _is_file(entry) and not is_clutter(entry.name):
                    paths.append(entry.path)
                else:
                    folder.clutter += 1
    except OSError as error:
        name = os.path.basename(path)
        return Folder(
            Source(path), refusal=None if name in SYSTEM_FOLDERS else AccessError.of(error, f"the folder {name}")
        ), []
    folder.files = [Source(file) for file in sorted(paths)]
    return folder, sorted(inner)


def walk(root: Path, skip: Callable[[str], bool] = lambda _: False) -> Iterator[Folder]:
    """Each folder under `root`, in a fixed order. Links are followed, but each folder comes once."""
    seen, waiting = set(), [str(root)]
    while waiting:
        path = waiting.pop()
        real = os.path.realpath(path)
        if real not in seen and not skip(path):
            seen.add(real)
            folder, inner = _listed(path)
            waiting += reversed(inner)
            yield folder


def walk_archive(path: str, wanted: Callable[[Source], bool] = lambda _: True) -> Iterator[Folder]:
    """An archive, then each `wanted` one nested in it. Reading from each as it comes saves unpacking it twice."""
    outermost, waiting, unpacked_bytes = Source(path), [(Source(path), 1)], 0
    while waiting:
        place, depth = waiting.pop()
        try:
            if depth > MAX_DEPTH:
                raise ClosedError(
                    f"the archive {place.name} is nested past the limit of {MAX_DEPTH} deep. Unpack it yourself."
                )
            with refusing(f"the archive {place.name}"):
                archive, packed_bytes = _opened(place), os.path.getsize(path)
        except RefusedError as refusal:
            yield Folder(place, refusal=refusal)
            continue
        if depth > 1:
            unpacked_bytes += sum(max(archive.size_of(name), LEAST_MEMBER_BYTES) for name in archive.members)
        if unpacked_bytes > max(MAX_MEMBER_BYTES, MAX_GROWTH * packed_bytes):
            cause = f"the archive {outermost.name} unpacks to more than the limit of {MAX_GROWTH} times its size"
            yield Folder(outermost, refusal=ClosedError(f"{cause}. Unpack it yourself."))
            return
        names = sorted(name for name in archive.members if not any(map(is_clutter, name.split("/"))))
        yield Folder(
            place, [place.inside(name) for name in names if not is_archive(name)], len(archive.members) - len(names)
        )
        nested = map(place.inside, filter(is_archive, reversed(names)))
        waiting += [(inner, depth + 1) for inner in nested if wanted(inner)]


def _is_within(source: Source, place: Source) -> bool:
    return not place.member or f"{source.member}/".startswith(f"{place.member}/")


def folders_in(place: Source) -> Iterator[Folder]:
    """All that lies under a folder, an archive or a folder in one, archives opened. A file stands for itself."""
    if place.member or (is_archive(place.path) and not os.path.isdir(place.path)):
        for folder in walk_archive(place.path, lambda inner: _is_within(inner, place) or _is_within(place, inner)):
            yield replace(folder, files=[file for file in folder.files if _is_within(file, place)])
    elif os.path.isdir(place.path):
        for folder in walk(Path(place.path)):
            yield replace(folder, files=[file for file in folder.files if not is_archive(file.path)])
            for file in folder.files:
                if is_archive(file.path):
                    yield from walk_archive(file.path)
    else:
        yield Folder(place.folder, [place])
