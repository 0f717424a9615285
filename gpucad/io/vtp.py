"""VTK's XML PolyData files: surfaces in, centrelines out."""

import base64
import math
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np


def _decompress(compressor: str, block: bytes, size: int) -> bytes:
    import imagecodecs

    codec = compressor.removeprefix("vtk").removesuffix("DataCompressor").lower()  # zlib, lz4 or lzma
    return bytes(getattr(imagecodecs, f"{codec}_decode")(block, out=size))


class _Reader:
    def __init__(self, content: bytes) -> None:
        # Raw appended data is not XML, so it is cut off before parsing.
        head, found, tail = content.partition(b"<AppendedData")
        attributes, _, self.appended = tail.partition(b"_")
        self.raw = b"raw" in attributes
        self.root = ElementTree.fromstring(head + b"</VTKFile>" * bool(found))
        self.order = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        self.size = self._dtype(self.root.get("header_type", "UInt32"))

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(self.order + np.dtype(name.lower()).str[1:])

    def _binary(self, data: bytes, raw: bool) -> bytes:
        def span(count: int) -> int:
            return count if raw else 4 * math.ceil(count / 3)

        def read(start: int, count: int) -> bytes:
            part = data[start : start + span(count)]
            return (part if raw else base64.b64decode(part))[:count]

        word = self.size.itemsize
        first = int(np.frombuffer(read(0, word), self.size)[0])
        if not (compressor := self.root.get("compressor")):
            return read(0, word + first)[word:]
        _, block_size, _, *sizes = np.frombuffer(read(0, word * (3 + first)), self.size).tolist()
        blocks, ends = read(span(word * (3 + first)), sum(sizes)), np.cumsum([0, *sizes]).tolist()
        return b"".join(_decompress(compressor, blocks[a:b], block_size) for a, b in pairwise(ends))

    def array(self, parent: ElementTree.Element, path: str) -> np.ndarray:
        element = parent.find(path)
        if element is None:
            return np.zeros(0, int)
        dtype, form = self._dtype(element.attrib["type"]), element.get("format")
        if form == "ascii":
            return np.array((element.text or "").split(), dtype)
        if form == "appended":
            return np.frombuffer(self._binary(self.appended[int(element.attrib["offset"]) :], self.raw), dtype)
        return np.frombuffer(self._binary((element.text or "").strip().encode(), raw=False), dtype)


def read_vtp(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Points, and the triangles of the polygons and strips."""
    reader, triangles = _Reader(path.read_bytes()), []
    points: list[np.ndarray] = []
    for piece in reader.root.iter("Piece"):
        base = sum(map(len, points))
        points.append(reader.array(piece, "Points/DataArray").reshape(-1, 3).astype(np.float64))
        for kind in ("Polys", "Strips"):
            corners, ends = (
                reader.array(piece, f"{kind}/DataArray[@Name='{name}']").astype(int)
                for name in ("connectivity", "offsets")
            )
            counts = np.diff(ends, prepend=0)
            first = np.repeat(ends - counts, counts)
            last = np.flatnonzero(np.arange(len(first)) - first >= 2)
            fans = np.stack([first[last] if kind == "Polys" else last - 2, last - 1, last], axis=1)
            if kind == "Strips":
                odd = (last - first[last]) % 2 == 1
                fans[odd] = fans[odd, ::-1]
            triangles.append(base + corners[fans])
    return np.vstack(points), np.vstack(triangles)


def _array(name: str, values: np.ndarray) -> str:
    kind = "Float32" if values.dtype.kind == "f" else "Int32"
    content = values.astype(np.dtype(kind.lower()).newbyteorder("<")).tobytes()
    text = base64.b64encode(len(content).to_bytes(4, "little") + content).decode()
    attributes = f'type="{kind}" Name="{name}" NumberOfComponents="{math.prod(values.shape[1:])}"'
    return f'<DataArray {attributes} format="binary">{text}</DataArray>'


def polylines_text(points: np.ndarray, ends: np.ndarray, point_data: dict[str, np.ndarray]) -> str:
    """Lines through consecutive points, each ending before one of `ends`.

    The SPACE field tells 3D Slicer they are LPS.
    """
    return f"""<?xml version="1.0"?>
<VTKFile type="PolyData" version="0.1" byte_order="LittleEndian" header_type="UInt32">
<PolyData>
<FieldData><Array type="String" Name="SPACE" NumberOfTuples="1" format="ascii">76 80 83 0</Array></FieldData>
<Piece NumberOfPoints="{len(points)}" NumberOfLines="{len(ends)}">
<PointData>{"".join(_array(name, values) for name, values in point_data.items())}</PointData>
<Points>{_array("Points", points)}</Points>
<Lines>{_array("connectivity", np.arange(len(points)))}{_array("offsets", ends)}</Lines>
</Piece>
</PolyData>
</VTKFile>
"""
