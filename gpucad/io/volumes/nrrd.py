"""NRRD: .nrrd, .nhdr with its data files, and 3D Slicer's .seg.nrrd.

The format is defined at https://teem.sourceforge.net/nrrd/format.html.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.volumes.placement import Placement, affine_of, mm_per, no_voxel_size
from gpucad.io.volumes.storage import Encoding, Storage, damaged, opened, volume_shape
from gpucad.io.volumes.text_header import NUMBERED, Fields, beside, lines_of, numbered_files
from gpucad.scan import MAX_VOXELS

SUFFIXES = (".nrrd", ".nhdr")
TYPES = {
    name: kind
    for kind, names in {
        "i1": ("signed char", "int8"),
        "u1": ("uchar", "unsigned char", "uint8"),
        "i2": ("short", "short int", "signed short", "signed short int", "int16"),
        "u2": ("ushort", "unsigned short", "unsigned short int", "uint16"),
        "i4": ("int", "signed int", "int32"),
        "u4": ("uint", "unsigned int", "uint32"),
        "i8": ("longlong", "long long", "long long int", "signed long long", "signed long long int", "int64"),
        "u8": ("ulonglong", "unsigned long long", "unsigned long long int", "uint64"),
        "f4": ("float",),
        "f8": ("double",),
    }.items()
    for name in names
}
ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gzip": "deflate",
    "gz": "deflate",
    "bzip2": "bzip2",
    "bz2": "bzip2",
    "hex": "hex",
    "ascii": "text",
    "text": "text",
    "txt": "text",
}
SIGNS_TO_LPS = {
    "leftposteriorsuperior": (1, 1, 1),
    "lps": (1, 1, 1),
    "rightanteriorsuperior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "leftanteriorsuperior": (1, -1, 1),
    "las": (1, -1, 1),
}
DOMAIN_KINDS = ("domain", "space", "time", "???", "none")
"""The kinds of axis along which an image is sampled. The others hold the components of one sample."""
LAYER_STRIDE = 1000
"""Added for each layer to labels that an earlier layer has used: far from any label that has a meaning here."""


@dataclass(frozen=True)
class _Header:
    fields: Fields
    files: list[Path]
    start: int
    is_segmentation: bool


def _header(path: Path) -> _Header:
    fields, is_segmentation = Fields(), path.stem.lower().endswith(".seg")
    with opened(path) as file:
        lines = lines_of(file)
        if not next(lines, "").startswith("NRRD"):
            raise damaged("it has no NRRD header")
        for line in lines:
            if not line:
                break
            name, _, value = line.partition(":")
            if value.startswith("="):  # Another program's own key.
                is_segmentation |= name.startswith(("Segment0_", "Segmentation_"))
            elif not name.startswith("#"):
                fields[Fields.key(name)] = value.strip()
            if fields.text("data file").split()[:1] == ["LIST"]:  # The names are the rest of the header.
                return _Header(fields, [beside(path, line) for line in lines if line.strip()], 0, is_segmentation)
        if not (named := fields.text("data file")):
            return _Header(fields, [path], file.tell(), is_segmentation)
    numbered = NUMBERED.fullmatch(named)
    if numbered and len(numbers := numbered["range"].split()) >= 3:
        return _Header(fields, numbered_files(path, numbered["pattern"], *map(int, numbers[:3])), 0, is_segmentation)
    return _Header(fields, [beside(path, named)], 0, is_segmentation)


def _dtype(fields: Fields, encoding: Encoding) -> np.dtype:
    kind = TYPES.get(fields["type"].lower().removesuffix("_t"))
    if kind is None:
        raise RefusedError(f"its voxels are of type {fields['type']!r}, not plain numbers. Convert it.")
    if encoding == "text" or np.dtype(kind).itemsize == 1:
        return np.dtype(kind)
    order = {"little": "<", "big": ">"}.get(fields["endian"].lower())
    if order is None:
        raise fields.unreadable("endian")
    return np.dtype(order + kind)


def _per_axis(fields: Fields, name: str, pattern: str, count: int) -> list[str]:
    """A field's word for each axis, or empty words if it is absent."""
    words = re.findall(pattern, fields.text(name))
    if fields.text(name) and len(words) != count:
        raise fields.unreadable(name)
    return words or [""] * count


def _directions(fields: Fields, count: int) -> list[str]:
    return _per_axis(fields, "space directions", r"\([^()]*\)|[^\s()]+", count)


def _spatial_axes(fields: Fields, count: int) -> list[int]:
    """The first three axes that run through space, or as many as there are."""
    kinds = _per_axis(fields, "kinds", r"\S+", count)
    placed = [axis for axis, step in enumerate(_directions(fields, count)) if re.search(r"\d", step)]
    sampled = [axis for axis, kind in enumerate(kinds) if not kind or kind.lower() in DOMAIN_KINDS]
    return (placed if len(placed) >= 3 else sampled)[:3]


def _mm_per_unit(fields: Fields, name: str, axes: list[int]) -> np.ndarray:
    units = [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s"]+', fields.text(name))] or [""]
    if len(units) == 1:
        return np.full(3, mm_per(units[0]))
    if len(units) < 3:
        raise fields.unreadable(name)
    return np.array([mm_per(unit) for unit in (units if len(units) <= max(axes) else np.take(units, axes).tolist())])


def _placement_in_space(fields: Fields, axes: list[int], count: int) -> Placement:
    directions = _directions(fields, count)
    if not all(directions[axis].startswith("(") for axis in axes):
        raise no_voxel_size("its space directions leave out an axis")
    steps = np.column_stack([Fields(spacedirections=directions[axis]).numbers("space directions", 3) for axis in axes])
    has_origin = re.search(r"\d", fields.text("space origin"))
    origin = fields.numbers("space origin", 3) if has_origin else np.zeros(3)
    # The format gives `units` to spacings alone, but some writers use it here too.
    mm = _mm_per_unit(fields, *(("space units", [0, 1, 2]) if fields.text("space units") else ("units", axes)))

    space = re.sub(r"[-_ ]|time$|(?<=s)t$", "", fields.text("space").lower())
    if not space and fields.integer("space dimension", 3) > 3:
        space = "lps"  # ITK names the space of a 3D image only, and keeps the others in LPS too.
    scale = mm * SIGNS_TO_LPS.get(space, 1)
    affine = affine_of(steps * scale[:, None], origin * scale, "its space directions")
    return Placement(affine, mm[0], "" if space in SIGNS_TO_LPS else "it names no space of the patient's, such as LPS")


def _placement_by_spacings(fields: Fields, axes: list[int], sizes: tuple[int, ...]) -> Placement:
    spacing, least, most = (
        fields.numbers(name, len(sizes))[axes] if fields.text(name) else np.full(3, np.nan)
        for name in ("spacings", "axis mins", "axis maxs")
    )
    centring = _per_axis(fields, fields.first_of("centerings") or "centers", r"\S+", len(sizes))
    is_node = np.array([centring[axis].lower() == "node" for axis in axes])
    spacing = np.where(np.isnan(spacing), (most - least) / (np.take(sizes, axes) - is_node), spacing)
    if np.isnan(spacing).any():
        raise no_voxel_size("it has neither space directions nor spacings for each axis")
    origin = np.nan_to_num(least + np.where(is_node, 0, spacing / 2))
    mm = _mm_per_unit(fields, *(("units", axes) if fields.text("units") else ("space units", [0, 1, 2])))
    return Placement(affine_of(np.diag(spacing * mm), origin * mm, "its spacings"), mm[0], "it has no space directions")


def _merged(layers: np.ndarray) -> np.ndarray:
    """One volume of labels from a segmentation's layers [layer, k, j, i]. Where they overlap, the first wins.

    Slicer moves a segment that overlaps another to a new layer, and numbers each layer's labels afresh.
    """
    merged, used = np.zeros(layers.shape[1:], np.int32), set[int]()
    for number, layer in enumerate(layers):
        on = np.nonzero((layer > 0) & (merged == 0))
        labels = np.ceil(layer[on]).astype(np.int32)
        is_reused = np.isin(labels, list(used))
        merged[on] = labels + number * LAYER_STRIDE * is_reused
        used.update(np.unique(labels).tolist())
    return merged


def data_files(path: Path) -> list[Path]:
    return _header(path).files


def read(path: Path) -> tuple[np.ndarray, Placement]:
    header = _header(path)
    fields = header.fields
    sizes = fields.integers("sizes")
    if len(sizes) != fields.integer("dimension", len(sizes)) or min(sizes) < 1:
        raise fields.unreadable("sizes")
    axes = _spatial_axes(fields, len(sizes))
    channels = math.prod(side for axis, side in enumerate(sizes) if axis not in axes)
    shape = volume_shape(tuple(sizes[axis] for axis in axes), 1 if header.is_segmentation else channels)
    if math.prod(sizes) > MAX_VOXELS:
        raise RefusedError(
            f"its {channels} layers hold more than the limit of {MAX_VOXELS:,} voxels. Export them as one label map."
        )

    encoding = ENCODINGS.get(fields["encoding"].lower())
    if encoding is None:
        raise RefusedError(f"its encoding, {fields['encoding']!r}, cannot be read here. Save it as raw or gzip.")
    lines, offset = fields.integer("line skip", 0), fields.integer("byte skip", 0)
    storage = Storage(path, header.files, encoding, header.start, lines, offset)
    stored = storage.read(tuple(side for side in sizes[::-1] if side > 1), _dtype(fields, encoding))
    if channels > 1:
        kept = [axis for axis in reversed(range(len(sizes))) if sizes[axis] > 1]
        stored = np.moveaxis(stored, [kept.index(axis) for axis in axes], [-1, -2, -3])
        stored = _merged(stored.reshape(channels, *shape))
    if re.search(r"\d", fields.text("space directions")):
        return stored, _placement_in_space(fields, axes, len(sizes))
    return stored, _placement_by_spacings(fields, axes, sizes)
