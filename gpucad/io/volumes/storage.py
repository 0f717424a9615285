"""Getting voxels out of a file's bytes, with every check that their encoding allows.

ITK's readers stop when they have enough bytes, and so never reach a stream's checksum. These read to its end.
"""

import binascii
import bz2
import io
import math
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from isal import igzip_lib

from gpucad.errors import AccessError, RefusedError
from gpucad.io.unpacking import GZIP
from gpucad.scan import check_size

Encoding = Literal["raw", "deflate", "bzip2", "hex", "text"]
"""`deflate` is gzip or zlib, whichever the stream says."""
BZIP2_MAGIC = b"BZ"
AT_THE_END = -1
"""The offset of voxels that are the last bytes of their file."""
CHUNK_BYTES = 1 << 18
"""Small enough to stay in the processor's cache between being unpacked and being copied."""
MAX_SPARE_BYTES = 4096
"""A last line end, or padding to a disk block, may follow the voxels. More means that the header is not theirs."""


def damaged(cause: object, what: str = "the file") -> RefusedError:
    return RefusedError(f"{what} is cut off or damaged ({cause}). Copy or export it again.")


class _Damage(Exception):
    """What is wrong with the open file. `opened` names the file."""


@contextmanager
def opened(path: Path, what: str = "the file") -> Iterator[BinaryIO]:
    """Open a file, and tell what the system withholds from what is missing or damaged."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would wait for ever.
            raise RefusedError(f"{what} is not a plain file. Check the path.")
        with open(path, "rb") as file:
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise RefusedError(f"{what} is missing. Keep a header and its data together, under their own names.") from None
    except OSError as error:
        raise AccessError.of(error, what) from None
    except _Damage as cause:
        raise damaged(cause, what) from None


class _Unpacked(io.RawIOBase):
    """The content of compressed streams that follow each other, as bgzip and pbzip2 write them.

    It ends only after the last stream's checksum has been found right.
    """

    def __init__(self, file: BinaryIO, encoding: Encoding) -> None:
        self._file, self._unread = file, file.read(CHUNK_BYTES)
        self._magic = BZIP2_MAGIC if encoding == "bzip2" else self._unread[: len(GZIP)]
        wrapper = igzip_lib.DECOMP_GZIP if self._magic == GZIP else igzip_lib.DECOMP_ZLIB
        self._begin: Callable[[], Any] = (
            bz2.BZ2Decompressor if encoding == "bzip2" else partial(igzip_lib.IgzipDecompressor, flag=wrapper)
        )
        self._stream = self._begin()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stream.eof or self._begin_next():
            is_hungry = self._stream.needs_input
            packed, self._unread = (self._unread or self._file.read(CHUNK_BYTES), b"") if is_hungry else (b"", b"")
            try:
                content = self._stream.decompress(packed, min(len(buffer), CHUNK_BYTES))
            except (igzip_lib.IsalError, OSError):  # type: ignore[misc]
                raise _Damage("its compressed data fail their check") from None
            if content:
                buffer[: len(content)] = content
                return len(content)
            if is_hungry and not packed and not self._stream.eof:
                raise _Damage("its compressed data end too soon")
        return 0

    def _begin_next(self) -> bool:
        rest = self._stream.unused_data
        if len(rest) < len(self._magic):
            rest += self._file.read(CHUNK_BYTES)
        if not rest.startswith(self._magic):
            self._file.seek(0, os.SEEK_END)  # Padding. If voxels are missing, the caller finds that.
            return False
        self._stream, self._unread = self._begin(), rest
        return True


def decoded(file: BinaryIO, encoding: Encoding) -> Any:
    """A binary file of what `file` holds from here on."""
    if encoding in ("deflate", "bzip2"):
        return io.BufferedReader(_Unpacked(file, encoding))
    if encoding == "hex":
        try:
            return io.BytesIO(binascii.unhexlify(file.read().translate(None, b" \t\r\n")))
        except binascii.Error:
            raise _Damage("its data are not pairs of hexadecimal digits") from None
    return file


def _pass_over(content: BinaryIO, most: float) -> int:
    """Read and drop bytes, and say how many there were."""
    count = 0
    while chunk := content.read(int(min(most - count, CHUNK_BYTES))):
        count += len(chunk)
    return count


def _fill_from_bytes(content: Any, voxels: np.ndarray) -> None:
    if missing := voxels.nbytes - content.readinto(voxels.view(np.uint8).data):
        raise _Damage(f"{missing:,} bytes are missing")
    if len(content.read(MAX_SPARE_BYTES + 1)) > MAX_SPARE_BYTES:
        raise _Damage("it holds more data than its header describes")


def _fill_from_text(content: BinaryIO, voxels: np.ndarray) -> None:
    try:
        numbers = np.fromstring(content.read().replace(b",", b" ").strip(), sep=" ")
    except ValueError:
        raise _Damage("its data are not all numbers") from None
    if len(numbers) != len(voxels):
        raise _Damage(f"it holds {len(numbers):,} numbers, and its header describes {len(voxels):,}")
    with np.errstate(invalid="ignore", over="ignore"):
        voxels[:] = numbers
    if voxels.dtype.kind != "f" and not np.array_equal(voxels, numbers):
        raise _Damage("its numbers do not fit the type in its header")


@dataclass(frozen=True)
class Storage:
    """Where a header says that its voxels are."""

    header: Path
    files: list[Path]
    """Each holds an equal part of the voxels. The header's own file is one, if they follow it there."""
    encoding: Encoding
    start: int = 0
    """Bytes of each file that come before the encoded data."""
    lines: int = 0
    """Lines that come before them too, after those bytes."""
    offset: int = 0
    """Bytes of the decoded data that come before the voxels, or `AT_THE_END`."""

    def read(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """The voxels in this machine's byte order. The caller has checked that `shape` is within the limits."""
        # Each file holds a slab of slices, or one row.
        if not self.files or (shape[0] % len(self.files) and len(self.files) not in np.cumprod(shape)):
            raise damaged(f"its header names {len(self.files)} data files, which does not fit its size")
        if min(self.start, self.lines) < 0 or self.offset < AT_THE_END:
            raise damaged("its header gives a negative offset")
        voxels = np.empty(shape, dtype)
        for path, part in zip(self.files, voxels.reshape(len(self.files), -1), strict=True):
            with opened(path, "the file" if path == self.header else f"its data file {path.name}") as file:
                fill = _fill_from_text if self.encoding == "text" else _fill_from_bytes
                fill(self._from_first_voxel(file, part.nbytes), part)
        return voxels.astype(dtype.newbyteorder("="), copy=False)

    def _from_first_voxel(self, file: BinaryIO, voxel_bytes: int) -> Any:
        file.seek(min(self.start, os.fstat(file.fileno()).st_size))
        for _ in range(self.lines):
            if not file.readline():
                break
        offset = self.offset
        if offset == AT_THE_END:
            first = file.tell()
            offset = max(_pass_over(decoded(file, self.encoding), math.inf) - voxel_bytes, 0)
            file.seek(first)
        content = decoded(file, self.encoding)
        _pass_over(content, offset)
        return content


def volume_shape(sizes_xyz: tuple[int, ...], channels: int = 1) -> tuple[int, ...]:
    """The shape [k, j, i] of the one 3D volume that a header describes. Further axes of one sample are dropped."""
    if min(*sizes_xyz, channels, 1) < 1:
        raise damaged("its header gives a size under 1")
    sizes = (*sizes_xyz[:3], *(side for side in (*sizes_xyz[3:], channels) if side > 1))
    if len(sizes_xyz) < 3 and channels > 1:
        sizes = (*sizes_xyz, 1, channels)
    check_size(sizes)
    return sizes[::-1]


def rescaled(voxels: np.ndarray, slope: float | None, intercept: float | None) -> np.ndarray:
    """Stored values as the values that they stand for. A slope of 0 or None means that they are the same."""
    if not slope or (slope, intercept or 0) == (1, 0) or voxels.dtype.kind not in "iuf":
        return voxels
    voxels = voxels * np.float32(slope)
    voxels += np.float32(intercept or 0)
    return voxels
