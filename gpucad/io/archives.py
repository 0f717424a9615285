"""Zip and tar archives, open for reading any member.

A member's name never reaches the file system. A compressed tar is unpacked to a temporary file with no name, so a
process that is killed leaves nothing behind.
"""

import os
import posixpath
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO, Any

from gpucad.io.unpacking import (
    BZIP2,
    COPY_BYTES,
    GZIP,
    XZ,
    ClosedError,
    Copier,
    decompressed,
    start_of,
    temporary_file,
)

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")
ZIP = b"PK\x03\x04"
OTHER_ARCHIVES = {b"7z\xbc\xaf\x27\x1c": "7-Zip", b"Rar!\x1a\x07": "RAR", b"\x28\xb5\x2f\xfd": "Zstandard"}
MAX_TAR_BYTES = 8 << 30
"""For a compressed tar, which has no index, so that each process that reads from it unpacks it whole."""
ZIP_METHODS = (0, 8, 12, 14)
"""Stored, deflate, bzip2 and LZMA: those that `zipfile` reads."""
DEFLATE64, ENCRYPTED = 9, 0x1
MAX_LINKS_FOLLOWED = 8
TAR_READ_BYTES = 1 << 16


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def split_refusal(what: str) -> ClosedError:
    return ClosedError(f"{what} is one part of a split archive. Unpack the parts together, as 7-Zip does.")


def _plain_member_name(stored: str) -> str:
    r"""A name that stays under its archive's path, whatever system wrote it.

    >>> _plain_member_name("./a//b.dcm"), _plain_member_name("..\\a\\b.dcm"), _plain_member_name("/a/b.dcm")
    ('a/b.dcm', 'a/b.dcm', 'a/b.dcm')
    """
    return "/".join(part for part in stored.replace("\\", "/").split("/") if part not in ("", ".", "..")) or "_"


def _by_name(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of members with one name the last keeps it, as it would if unpacked. The others get a number before it."""
    named: dict[str, Any] = {}
    for number, (stored, info) in enumerate(reversed(members)):
        name = _plain_member_name(stored)
        if name in named:
            folder, slash, last = name.rpartition("/")
            name = f"{folder}{slash}~{len(members) - number}~{last}"
        named[name] = info
    return named


class Archive(ABC):
    """Several threads may read from it. Its files close when it is dropped."""

    members: dict[str, Any]
    temporary_bytes = 0

    @abstractmethod
    def size_of(self, name: str) -> int: ...

    @abstractmethod
    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]: ...


class _Zip(Archive):
    def __init__(self, file: IO[bytes], what: str) -> None:
        import zipfile

        starts_with_member = start_of(file).startswith(ZIP)
        self._zip = zipfile.ZipFile(file)
        infos = self._zip.infolist()
        if any(info.volume for info in infos):
            raise split_refusal(what)
        # A zip that is cut off just after one nested in it ends with that one's index.
        if starts_with_member and min((info.header_offset for info in infos), default=1) != 0:
            raise EOFError("its index is missing")
        self.members = _by_name([(info.filename, info) for info in infos if not info.filename.endswith(("/", "\\"))])
        filled = [info for info in self.members.values() if info.file_size]
        if filled and all(map(self._why_closed, filled)):
            raise ClosedError(f"{what} {self._why_closed(filled[0])}")

    @staticmethod
    def _why_closed(info: Any) -> str:
        if info.flag_bits & ENCRYPTED:
            return "is encrypted. Unpack it with its password."
        if info.compress_type not in ZIP_METHODS:
            method = "Deflate64" if info.compress_type == DEFLATE64 else f"zip method {info.compress_type}"
            return f"is packed with {method}, which gpucad does not read. Unpack it yourself."
        return ""

    def size_of(self, name: str) -> int:
        return self.members[name].file_size

    def reading(self, name: str) -> IO[bytes]:
        if why := self._why_closed(self.members[name]):
            raise ClosedError(f"the file {name} {why}")
        return self._zip.open(self.members[name])


class _Tar(Archive):
    def __init__(self, file: IO[bytes]) -> None:
        import tarfile

        self._tar = tarfile.TarFile(fileobj=file, encoding="utf-8")
        self._position = threading.Lock()
        infos = self._tar.getmembers()
        self._check_end(file)
        by_path = {posixpath.normpath(info.name): info for info in infos}
        targets = [(info.name, self._target(info, by_path)) for info in infos]
        self.members = _by_name([(name, info) for name, info in targets if not (info.isdir() or info.isdev())])

    def _check_end(self, file: IO[bytes]) -> None:
        """`tarfile` takes a damaged or missing header for the end, and says nothing. The true end is all zeros."""
        file.seek(self._tar.offset)
        if not (block := file.read(COPY_BYTES)):
            raise EOFError("it ends early")
        while block:
            if block.count(0) != len(block):
                raise ValueError("the header of a file in it cannot be read")
            block = file.read(COPY_BYTES)

    @staticmethod
    def _target(info: Any, by_path: dict[str, Any]) -> Any:
        """The member that a link leads to, or the link if it leaves the archive."""
        for _ in range(MAX_LINKS_FOLLOWED):
            if not (info.issym() or info.islnk()):
                break
            start = posixpath.dirname(info.name) if info.issym() else ""
            info = by_path.get(posixpath.normpath(posixpath.join(start, info.linkname)), info)
        return info

    def size_of(self, name: str) -> int:
        return self.members[name].size

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        info = self.members[name]
        if info.issym() or info.islnk():
            raise ClosedError(f"the file {name} is a link that leads out of its archive. Pack it again with `tar -h`.")
        with self._position:
            file = self._tar.extractfile(info)
            assert file is not None
            yield file


def _compressed_tar(file: IO[bytes], what: str, files: ExitStack) -> Archive:
    import tarfile

    plain = files.enter_context(temporary_file(what))
    copier = Copier(decompressed(file), plain, what, MAX_TAR_BYTES)
    copier.expect(os.fstat(file.fileno()).st_size)
    stream: Any = copier
    with tarfile.open(fileobj=stream, mode="r|", bufsize=TAR_READ_BYTES) as tar:
        for info in tar:  # A member's header tells that it is past the limit before its content is unpacked.
            copier.expect(info.offset_data + info.size)
    copier.finish()  # The checksum comes last.
    size = plain.tell()
    plain.seek(0)
    archive = _Tar(plain)
    archive.temporary_bytes = size
    return archive


def open_archive(file: IO[bytes], name: str, files: ExitStack) -> Archive:
    """Its content says what kind it is, whatever its name. It takes over `files`, and closes them when dropped."""
    what, start = f"the archive {name}", start_of(file)
    for signature, kind in OTHER_ARCHIVES.items():
        if start.startswith(signature):
            raise ClosedError(f"{what} is in {kind} format, which gpucad does not read. Unpack it yourself.")
    archive: Archive
    if is_tar(start):
        archive = _Tar(file)
    elif start.startswith((GZIP, BZIP2, XZ)):
        archive = _compressed_tar(file, what, files)
    elif start.startswith(ZIP) or name.lower().endswith(".zip"):  # A zip may begin with anything.
        archive = _Zip(file, what)
    else:  # The oldest tars have no signature.
        archive = _Tar(file)
    weakref.finalize(archive, files.pop_all().close)
    return archive
