"""MetaImage: .mha, and .mhd with its data files."""

import os
import re
from pathlib import Path

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.volumes.placement import Placement, affine_of, mm_per, no_voxel_size
from gpucad.io.volumes.storage import AT_THE_END, Encoding, Storage, damaged, opened, rescaled, volume_shape
from gpucad.io.volumes.text_header import NUMBERED, Fields, beside, lines_of, numbered_files

SUFFIXES = (".mha", ".mhd")
TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
FIELD = re.compile(r"([^=:]*)[=:](.*)", re.DOTALL)
LPS_AXES = "RAI"
"""MetaIO names the side that each axis starts from. Other writers name its end, so only the default is trusted."""


def _header(path: Path) -> tuple[Fields, Storage]:
    fields = Fields()
    with opened(path) as file:
        lines = lines_of(file)
        for field in filter(None, map(FIELD.match, lines)):
            fields[Fields.key(field[1])] = field[2].strip()
            if fields.text("ElementDataFile"):  # It is always the last.
                break
        else:
            raise damaged("it has no whole MetaImage header")
        named, start = fields["ElementDataFile"], 0
        if named.upper() == "LOCAL":
            files, start = [path], file.tell()
        elif named.split()[0] == "LIST":
            files = [beside(path, line) for line in lines if line.strip()]
        else:
            files = _named_files(path, fields)

    encoding: Encoding = "raw"
    if _is_true(fields, "CompressedData") or files == [beside(path, f"{named}.gz")]:
        encoding = "deflate"
    if fields.text("BinaryData") and not _is_true(fields, "BinaryData"):
        encoding = "text"
    skipped = fields.integer("HeaderSize", 0)
    if skipped == AT_THE_END:
        return fields, Storage(path, files, encoding, start, offset=AT_THE_END)
    return fields, Storage(path, files, encoding, skipped or start)


def _named_files(path: Path, fields: Fields) -> list[Path]:
    named = fields["ElementDataFile"]
    one = beside(path, named)
    if not os.path.exists(one):
        if os.path.exists(f"{one}.gz"):  # MetaIO finds a data file that was gzipped later.
            return [Path(f"{one}.gz")]
        if numbered := NUMBERED.fullmatch(named):
            given, slices = [int(word) for word in numbered["range"].split()], fields.integers("DimSize")[-1]
            first = given[0] if given else 1
            last = given[1] if len(given) > 1 else first + slices - 1
            step = given[2] if len(given) > 2 else 1
            return numbered_files(path, numbered["pattern"], first, last, step)[:slices]
    return [one]


def _is_true(fields: Fields, name: str | None) -> bool:
    return fields.text(name or "").upper().startswith(("T", "1"))


def _placement(fields: Fields, dimensions: int) -> Placement:
    size = fields.first_of("ElementSpacing", "ElementSize")
    if size is None:
        raise no_voxel_size("it has no ElementSpacing")
    place = fields.first_of("ElementOrigin", "ImagePosition", "Origin", "Position", "Offset")
    turn = fields.first_of("ElementDirection", "TransformMatrix", "Rotation", "Orientation")
    origin = fields.numbers(place, 3) if place else np.zeros(3)
    axes = fields.numbers(turn, dimensions**2).reshape(dimensions, -1)[:3, :3].T if turn else np.eye(3)
    mm = mm_per(fields.text("DistanceUnits"))
    affine = affine_of(axes * fields.numbers(size, 3) * mm, origin * mm, f"its {size} and {turn}" if turn else size)
    is_oriented = turn or fields.text("AnatomicalOrientation").upper() == LPS_AXES
    return Placement(affine, mm, "" if is_oriented else "it has no TransformMatrix")


def data_files(path: Path) -> list[Path]:
    return _header(path)[1].files


def read(path: Path) -> tuple[np.ndarray, Placement]:
    fields, storage = _header(path)
    sizes = fields.integers("DimSize", fields.integer("NDims", 0) or None)
    shape = volume_shape(sizes, fields.integer("ElementNumberOfChannels", 1))
    kind = TYPES.get(fields["ElementType"].upper().removesuffix("_ARRAY"))
    if kind is None:
        raise RefusedError(f"its voxels are of type {fields['ElementType']!r}, not plain numbers. Convert it.")
    is_big_endian = _is_true(fields, fields.first_of("BinaryDataByteOrderMSB", "ElementByteOrderMSB"))
    voxels = storage.read(shape, np.dtype((">" if is_big_endian else "<") + kind))
    slope, intercept = (
        fields.numbers(name, 1)[0] if fields.text(name) else default
        for name, default in (("ElementToIntensityFunctionSlope", 1.0), ("ElementToIntensityFunctionOffset", 0.0))
    )
    return rescaled(voxels, slope, intercept), _placement(fields, len(sizes))
