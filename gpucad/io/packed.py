"""Volumes and surfaces that are compressed or in an archive, read from a copy in a temporary folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gpucad.errors import RefusedError
from gpucad.io import unpacking, volumes
from gpucad.io.files import Source
from gpucad.io.kinds import is_detached_header, is_surface
from gpucad.io.meshes import Mesh, read_mesh
from gpucad.io.unpacking import ClosedError, refusing, unpacked_name, using_temporary_space
from gpucad.scan import Scan

MAX_DATA_BYTES = 8 << 30
"""Of all the data files of one volume."""


def is_packed(source: Source) -> bool:
    """Whether a scan must be unpacked before its reader can take it."""
    return bool(source.member) or _needs_decompressing(source.path)


def _needs_decompressing(name: str) -> bool:
    return unpacking.is_compressed(name) and not name.lower().endswith(volumes.SUFFIXES)


def _copy(source: Source, to: Path, *, decompress: bool) -> int:
    what = f"the file {source.name}"
    with using_temporary_space(what):
        to.parent.mkdir(parents=True, exist_ok=True)
        with open(to, "wb") as out, refusing(what):
            source.copy_to(out, decompress=decompress)
            return out.tell()


@contextmanager
def _copy_of(source: Source) -> Iterator[Path]:
    """The file alone in a temporary folder. Refusals name it, and not its copy."""
    decompress = _needs_decompressing(source.name) or is_detached_header(source.name)
    name = os.path.basename(unpacked_name(source.name) if decompress else source.name)
    with using_temporary_space(f"the file {source.name}"):
        temporary = tempfile.TemporaryDirectory(prefix="gpucad-")
    with temporary as folder:
        copy = Path(folder, name.replace(":", "_"))  # Windows takes what is before a colon for a drive.
        try:
            _copy(source, copy, decompress=decompress)
            yield copy
        except RefusedError as refusal:
            message = str(refusal).removeprefix(f"{copy}: ").replace(folder, str(source.folder))
            raise type(refusal)(message) from None


def _data_of(source: Source, copy: Path) -> Iterator[tuple[Source, Path]]:
    """Each data file that a header names and that exists, with the place where the header's copy looks for it."""
    for wanted in volumes.data_files(copy):
        if ".." in wanted.parts[len(copy.parent.parts) :] or not wanted.is_relative_to(copy.parent):
            raise ClosedError("its header names a data file outside its own folder. Unpack it yourself.")
        stem, suffix = os.path.splitext(wanted.relative_to(copy.parent).as_posix())
        names = (stem + case + end for end in ("", *unpacking.SUFFIXES) for case in (suffix, suffix.swapcase()))
        if found := next(filter(Source.is_file, map(source.beside, names)), None):
            yield found, wanted


def data_sources(source: Source) -> list[Source]:
    """The files that hold a detached header's voxels. There are none for any other file."""
    if not is_detached_header(source.name):
        return []
    if not is_packed(source):
        return [Source(os.path.normpath(path)) for path in volumes.data_files(Path(source.path))]
    try:
        with _copy_of(source) as copy:
            return [found for found, _ in _data_of(source, copy)]
    except RefusedError:  # Reading it will say why.
        return []


def read_packed(source: Source, purpose: str) -> Scan | Mesh:
    with _copy_of(source) as copy:
        if is_surface(source.name):
            return replace(read_mesh(copy), source=str(source))
        copied_bytes = 0
        for found, wanted in _data_of(source, copy):
            decompress = unpacking.is_compressed(found.name) and not unpacking.is_compressed(wanted.name)
            copied_bytes += _copy(found, wanted, decompress=decompress)
            if copied_bytes > MAX_DATA_BYTES:
                raise unpacking.past_the_limit("its data", MAX_DATA_BYTES)
        scan = volumes.read_volume(copy, purpose)
    return replace(scan, info=replace(scan.info, source=str(source)))
