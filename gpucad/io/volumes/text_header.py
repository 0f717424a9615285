"""What the text headers of NRRD and MetaImage have in common."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.volumes.storage import damaged
from gpucad.scan import MAX_SIDE

MAX_HEADER_BYTES = 16 << 20
"""Converters that copy every DICOM tag of every slice into the header write a few megabytes."""
NUMBERED = re.compile(r"(?P<pattern>[^%]*%0?\d?\.?\d?[diu][^%]*?)(?P<range>(\s+-?\d{1,9}){0,4})")
"""A printf pattern for the names of data files, and the numbers that follow it."""


def lines_of(file: BinaryIO) -> Iterator[str]:
    """Bytes that are not UTF-8 are kept, so that the name of a data file still finds it."""
    while line := file.readline(MAX_HEADER_BYTES):
        if file.tell() >= MAX_HEADER_BYTES:
            raise damaged(f"its header does not end within the limit of {MAX_HEADER_BYTES >> 20} MiB")
        text = line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n").removesuffix("\0")
        if "\0" in text:
            raise damaged("its header is not text")
        yield text


class Fields(dict[str, str]):
    """A header's values, by names in lower case with no spaces. Asking for one that it lacks refuses the file."""

    def __missing__(self, name: str) -> str:
        key = self.key(name)
        if key not in self:
            raise damaged(f"its header lacks {name}")
        return self[key]

    @staticmethod
    def key(name: str) -> str:
        return "".join(name.lower().split())

    def first_of(self, *names: str) -> str | None:
        """The first of these names that has a value."""
        return next((name for name in names if self.get(self.key(name))), None)

    def text(self, name: str) -> str:
        return self.get(self.key(name), "")

    def numbers(self, name: str, count: int | None = None) -> np.ndarray:
        """The first `count` numbers of a field, or all. Brackets and commas part them as spaces do."""
        try:
            values = np.array(re.findall(r"[^\s(),]+", self[name])[:count], float)
        except ValueError:
            raise self.unreadable(name) from None
        if len(values) < (count or 1):
            raise self.unreadable(name)
        return values

    def integers(self, name: str, count: int | None = None) -> tuple[int, ...]:
        values = self.numbers(name, count).tolist()
        if not all(value.is_integer() for value in values):
            raise self.unreadable(name)
        return tuple(map(int, values))

    def integer(self, name: str, default: int) -> int:
        return self.integers(name, 1)[0] if self.text(name) else default

    def unreadable(self, name: str) -> RefusedError:
        return damaged(f"{name} in its header is {self[name][:60]!r}")


def beside(header: Path, name: str) -> Path:
    """A data file that a header names. Headers written on Windows part folders with backslashes."""
    return header.parent / name.strip().replace("\\", "/")


def numbered_files(header: Path, pattern: str, first: int, last: int, step: int) -> list[Path]:
    numbers = range(first, last + (1 if step > 0 else -1), step) if step else range(0)
    if len(numbers) > MAX_SIDE:
        raise damaged(f"its header names {len(numbers):,} data files, past the limit of {MAX_SIDE:,}")
    return [beside(header, pattern % number) for number in numbers]
