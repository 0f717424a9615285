"""Surfaces in VTK's legacy format, ASCII or binary, up to version 5.1."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.polygons import triangles_of

_PREAMBLE = re.compile(rb"[^\n]*vtk DataFile Version[^\n]*\n([^\n]*)\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", re.I)
_HEADING = re.compile(
    rb"(POINTS|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS|CELLS|CELL_TYPES|POINT_DATA|CELL_DATA)"
    rb"[ \t]+(\d+)(?:[ \t]+(\w+))?[ \t\r]*\n",
    re.I,
)
_CELL_ARRAY = re.compile(rb"(OFFSETS|CONNECTIVITY)[ \t]+(\w+)[ \t\r]*\n", re.I)
_OFFSETS_NEXT = re.compile(rb"\s*OFFSETS", re.I)
_NEXT_KEYWORD = re.compile(rb"\n[ \t]*[A-Za-z]{4}")
# In a binary file, a short string follows one byte that holds its length.
_SPACE_FIELD = re.compile(rb"\nSPACE 1 1 (?:utf8_)?string[ \t\r]*\n[\xc0-\xff]?([ -~]*)")
_TYPE_NAMES = {"float": "float32", "int": "int32", "vtkidtype": "int32", "long": "int64", "short": "int16"}

POLYGON_CELLS, STRIP_CELL, PIXEL_CELL, LAST_LINE_CELL = (5, 7, 9), 6, 8, 4
"""VTK's cell types: triangle, polygon and quad; a strip; a quad listed as a strip; the last of points and lines."""

Cells = tuple[np.ndarray, np.ndarray]
"""The corners of all cells, and where each cell ends among them."""


def _dtype(name: bytes) -> np.dtype:
    """Binary data is always big-endian."""
    word = name.decode().lower()
    sign = "u" * word.startswith("unsigned_")
    plain = _TYPE_NAMES.get(word.removeprefix("unsigned_"), word.removeprefix("vtktype"))
    return np.dtype(sign + plain).newbyteorder(">")


class _Reader:
    def __init__(self, content: bytes, at: int, is_binary: bool) -> None:
        self.content, self.at, self.is_binary = content, at, is_binary

    def headings(self) -> Iterator[tuple[str, int, bytes]]:
        """Each section of the geometry: its keyword, count and last word. Field data and metadata are passed over."""
        while (found := _HEADING.search(self.content, self.at)) and not found[1].upper().endswith(b"_DATA"):
            self.at = found.end()
            yield found[1].decode().upper(), int(found[2]), found[3]

    def values(self, count: int, type_name: bytes = b"int") -> np.ndarray:
        stored = _dtype(type_name)
        if self.is_binary:
            values = np.frombuffer(self.content, stored, count, self.at)
            self.at += values.nbytes
        else:
            keyword = _NEXT_KEYWORD.search(self.content, self.at - 1)
            end = keyword.start() if keyword else len(self.content)
            values = np.array(self.content[self.at : end].split(), stored).reshape(count)
            self.at = end
        return values.astype(np.float64 if stored.kind == "f" else np.int64)

    def _cell_array(self, count: int) -> np.ndarray:
        heading = _CELL_ARRAY.search(self.content, self.at)
        if heading is None:
            raise ValueError("an array of the cells is missing")
        self.at = heading.end()
        return self.values(count, heading[2])

    def cells(self, count: int, size: int) -> Cells:
        if _OFFSETS_NEXT.match(self.content, self.at):  # Version 5
            ends = self._cell_array(count)[1:]
            return self._cell_array(size), ends
        # Before it, each cell is its number of corners, and then those.
        listed = self.values(size)
        starts = _cell_starts(listed, count)
        return np.delete(listed, starts), np.cumsum(listed[starts])


def _cell_starts(listed: np.ndarray, count: int) -> np.ndarray:
    if count > len(listed):
        raise ValueError("there are more cells than numbers")
    if len(listed) == 4 * count and np.all(listed[::4] == 3):  # All triangles, which needs no walk.
        return 4 * np.arange(count)
    starts, at, numbers = [], 0, listed.tolist()
    for _ in range(count):
        starts.append(at)
        at += numbers[at] + 1
    return np.array(starts, int)


def _grid_triangles(cells: Cells, types: np.ndarray) -> Iterator[np.ndarray]:
    if others := set(np.unique(types[types > LAST_LINE_CELL]).tolist()) - {*POLYGON_CELLS, STRIP_CELL, PIXEL_CELL}:
        raise RefusedError(
            f"it holds solid or curved cells (VTK type {min(others)}), not a wall of polygons. Extract its surface."
        )
    corners, ends = cells
    counts = np.diff(ends, prepend=0)
    for kinds, strips in ((POLYGON_CELLS, False), ((STRIP_CELL, PIXEL_CELL), True)):
        chosen = np.isin(types, kinds)
        yield triangles_of(corners[np.repeat(chosen, counts)], np.cumsum(counts[chosen]), strips)


def read_legacy_vtk(path: Path) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Points, the triangles of the polygons and strips, and the title followed by any SPACE field."""
    content = path.read_bytes()
    preamble = _PREAMBLE.match(content)
    if preamble is None:
        raise ValueError("it has no VTK header")
    title, form, dataset = preamble[1], preamble[2].upper(), preamble[3].decode().upper()
    if dataset in ("STRUCTURED_POINTS", "STRUCTURED_GRID", "RECTILINEAR_GRID"):
        raise RefusedError(f"it is a VTK image or grid ({dataset}), not a surface. Save it as NIfTI or NRRD.")

    reader = _Reader(content, preamble.end(), form == b"BINARY")
    points, triangles = np.zeros((0, 3)), list[np.ndarray]()
    for keyword, count, last_word in reader.headings():
        if keyword == "POINTS":
            points = reader.values(3 * count, last_word).reshape(-1, 3).astype(np.float64, copy=False)
        elif keyword == "CELLS":
            cells = reader.cells(count, int(last_word))
            _, count, _ = next(reader.headings())  # CELL_TYPES
            triangles += _grid_triangles(cells, reader.values(count))
        else:
            found = triangles_of(*reader.cells(count, int(last_word)), strips=keyword == "TRIANGLE_STRIPS")
            triangles.append(found[:0] if keyword in ("VERTICES", "LINES") else found)
    if not triangles:
        raise ValueError("the file ends before its cells")
    field = _SPACE_FIELD.search(content, 0, reader.at)
    return points, np.vstack(triangles), title + (b"\nSPACE=" + field[1] if field else b"")
