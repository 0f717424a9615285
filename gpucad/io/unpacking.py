"""Compressed streams, read within a limit, and the refusals for what goes wrong in them."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from gpucad.errors import AccessError, RefusedError

SUFFIXES = (".gz", ".bz2", ".xz")
GZIP, BZIP2, XZ = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0"
HEAD_BYTES = 512
"""Enough to hold the signature of any format that is told by its content."""
COPY_BYTES = 1 << 20
CAUSE_CHARACTERS = 160
"""How much of a library's own message a refusal quotes: enough for the cause, and not for a dump of data."""


class ClosedError(RefusedError):
    """A packed file that may be sound, but is encrypted, past a limit, or packed in a way that is not read."""


def is_compressed(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unpacked_name(name: str) -> str:
    """
    >>> unpacked_name("scan.nrrd.GZ"), unpacked_name("scan.nrrd")
    ('scan.nrrd', 'scan.nrrd')
    """
    return name.rpartition(".")[0] if is_compressed(name) else name


def refusal_unless_damage(what: str, error: Exception) -> RefusedError | None:
    """The refusal for an error in reading `what` that does not come from damage."""
    if isinstance(error, RefusedError):
        return error
    # Parsers and decompressors raise OSError with no number, and a damaged offset makes a seek invalid.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return AccessError.of(error, what)
    return None


def damaged_by(what: str, cause: str) -> RefusedError:
    brief = " ".join(cause.split())[:CAUSE_CHARACTERS].rstrip(".")
    return RefusedError(f"{what} is cut off or damaged ({brief}). Copy it again.")


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn whatever goes wrong in unpacking `what` into a refusal with its cause."""
    try:
        yield
    except (RefusedError, MemoryError):
        raise
    except Exception as error:  # Each format's reader has errors of its own.
        raise refusal_unless_damage(what, error) or damaged_by(what, str(error)) from None


@contextmanager
def using_temporary_space(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AccessError(
            f"{what} cannot be unpacked in the temporary folder ({error.strerror}). Free some space there or set "
            "TMPDIR to another folder, and try again."
        ) from None


def temporary_file(what: str) -> IO[bytes]:
    with using_temporary_space(what):
        return tempfile.TemporaryFile()


def past_the_limit(what: str, limit: int) -> ClosedError:
    return ClosedError(f"{what} unpacks to more than the limit of {limit >> 30} GiB. Unpack it yourself.")


def start_of(file: IO[bytes]) -> bytes:
    start = file.read(HEAD_BYTES)
    file.seek(0)
    return start


def decompressed(file: IO[bytes]) -> Any:
    """The content says how it is compressed, since browsers unpack a download and leave its name."""
    start = start_of(file)
    if start.startswith(GZIP):
        from isal import igzip

        return igzip.IGzipFile(fileobj=file, mode="rb")
    if start.startswith(BZIP2):
        import bz2

        return bz2.BZ2File(file)
    if start.startswith(XZ):
        import lzma

        return lzma.LZMAFile(file)
    return file


@dataclass
class Copier:
    """A stream that writes to `out` whatever is read from it, up to `limit` bytes."""

    file: IO[bytes]
    out: IO[bytes]
    what: str
    limit: int

    def expect(self, size: int) -> None:
        if size > self.limit:
            raise past_the_limit(self.what, self.limit)

    def read(self, size: int) -> bytes:
        block = self.file.read(size)
        self.expect(self.out.tell() + len(block))
        with using_temporary_space(self.what):
            self.out.write(block)
            self.out.flush()
        return block

    def finish(self) -> None:
        while self.read(COPY_BYTES):
            pass
