"""VTK's XML PolyData files: surfaces in, centrelines out."""

import base64
import math
from itertools import pairwise
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np

from gpucad.io.polygons import triangles_of

MAX_ARRAY_BYTES = 4 << 30
"""Past what a file within the size limit unpacks to. A damaged header can claim far more."""


def _decompress(compressor: str, block: bytes, size: int) -> bytes:
    """One block, read to its checksum where the format has one: LZ4 has none."""
    codec = compressor.removeprefix("vtk").removesuffix("DataCompressor")
    if codec == "LZ4":
        import imagecodecs

        content, is_whole = bytes(imagecodecs.lz4_decode(block, out=size)), True
    else:
        import lzma

        from isal import isal_zlib

        stream = isal_zlib.decompressobj() if codec == "ZLib" else lzma.LZMADecompressor()
        content, is_whole = stream.decompress(block, size + 1), stream.eof
    if not is_whole or len(content) != size:
        raise ValueError("a compressed block is not whole")
    return content


class _Reader:
    def __init__(self, content: bytes) -> None:
        # Raw appended data is not XML, so it is cut off before parsing.
        head, found, tail = content.partition(b"<AppendedData")
        attributes, _, self.appended = tail.partition(b"_")
        self.raw = b"raw" in attributes
        self.root = ElementTree.fromstring(head + b"</VTKFile>" * bool(found))
        self.order: Literal["<", ">"] = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        self.size = self._dtype(self.root.get("header_type", "UInt32"))

    def _dtype(self, name: str) -> np.dtype:
        """A string is stored as its bytes, with a zero after them."""
        return np.dtype("uint8" if name == "String" else name.lower()).newbyteorder(self.order)

    def _binary(self, data: bytes, raw: bool) -> bytes:
        def span(count: int) -> int:
            return count if raw else 4 * math.ceil(count / 3)

        def read(start: int, count: int) -> bytes:
            part = data[start : start + span(count)]
            content = part if raw else base64.b64decode(part)
            if len(content) < count:
                raise ValueError("an array is cut off")
            return content[:count]

        word = self.size.itemsize
        first = int(np.frombuffer(read(0, word), self.size)[0])
        if not (compressor := self.root.get("compressor")):
            return read(0, word + first)[word:]
        _, block_size, last_size, *packed = np.frombuffer(read(0, word * (3 + first)), self.size).tolist()
        sizes = [block_size] * (first - 1) + [last_size or block_size] * bool(first)
        if sum(sizes) > MAX_ARRAY_BYTES:
            raise ValueError("an array's header is damaged")
        blocks, ends = read(span(word * (3 + first)), sum(packed)), np.cumsum([0, *packed]).tolist()
        return b"".join(
            _decompress(compressor, blocks[a:b], size) for (a, b), size in zip(pairwise(ends), sizes, strict=True)
        )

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


def _check_count(piece: ElementTree.Element, kind: str, count: int) -> None:
    if int(piece.get(f"NumberOf{kind}", count)) != count:
        raise ValueError(f"the {kind} are not as many as the file says")


def read_vtp(path: Path) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Points, the triangles of the polygons and strips, and any SPACE field in the form `SPACE=RAS`."""
    reader, triangles = _Reader(path.read_bytes()), []
    points: list[np.ndarray] = []
    for piece in reader.root.iter("Piece"):
        base = sum(map(len, points))
        points.append(reader.array(piece, "Points/DataArray").reshape(-1, 3).astype(np.float64))
        _check_count(piece, "Points", len(points[-1]))
        for kind in ("Polys", "Strips"):
            corners, ends = (
                reader.array(piece, f"{kind}/DataArray[@Name='{name}']").astype(int)
                for name in ("connectivity", "offsets")
            )
            _check_count(piece, kind, len(ends))
            triangles.append(base + triangles_of(corners, ends, strips=kind == "Strips"))
    space = reader.array(reader.root, "PolyData/FieldData/*[@Name='SPACE']")
    return np.vstack(points), np.vstack(triangles), b"SPACE=" + space.tobytes()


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
