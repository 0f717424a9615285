"""Surfaces: STL, PLY, OBJ, VTP and legacy VTK."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpucad.errors import AccessError, RefusedError, naming
from gpucad.geometry import unit
from gpucad.io.vtk_legacy import read_legacy_vtk
from gpucad.io.vtp import read_vtp
from gpucad.scan import RAS_TO_LPS, ScanInfo

SUFFIXES = (".stl", ".ply", ".obj", ".vtp", ".vtk")
MAX_BYTES = 1 << 30
COMMENT_WITHIN_BYTES = 1 << 16
STL_HEADER_BYTES = 80
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_SPACE = re.compile(rb"(?<![a-z])SPACE *= *([LR][AP][IS])(?:;SCALE=(\d*\.?\d+(?:e[+-]?\d+)?))?", re.IGNORECASE)
"""How 3D Slicer marks a model. It adds SCALE where it has multiplied the millimetres on export."""
_ONLY_ASCII = bytes(range(128)) + b" " * 128


@dataclass(frozen=True, eq=False)
class Mesh:
    """A vessel's wall as triangles, open-ended or closed.

    Attributes:
        vertices: [n, 3] LPS positions, in the unit that `analyze_vessels` is given.
        faces: [m, 3] rows of `vertices`.
        source: Its name in messages and reports.
        mm_per_unit: The unit that its file states, if any. It holds where `analyze_vessels` is given none.
    """

    vertices: np.ndarray
    faces: np.ndarray
    source: str = "mesh"
    mm_per_unit: float | None = None

    @property
    def info(self) -> ScanInfo:
        return ScanInfo(self.source)


def is_mesh_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _text_bytes(content: bytes, file_type: str) -> int:
    """How much of the start of an STL, PLY or OBJ file is text."""
    if file_type == "ply":
        return content.index(b"end_header")
    facets = int.from_bytes(content[STL_HEADER_BYTES : STL_HEADER_BYTES + 4], "little")
    is_binary = file_type == "stl" and len(content) == STL_HEADER_BYTES + 4 + facets * _FACET.itemsize
    return STL_HEADER_BYTES if is_binary else len(content)


def _read_with_trimesh(path: Path) -> tuple[np.ndarray, np.ndarray, bytes]:
    import trimesh

    content, file_type = path.read_bytes(), path.suffix[1:].lower()
    length = _text_bytes(content, file_type)
    text = content[:length]
    if not text.isascii():  # Only names and comments can be so, and the parser fails on those that are not UTF-8.
        content = text.translate(_ONLY_ASCII) + content[length:]
    mesh = trimesh.load_mesh(io.BytesIO(content), file_type=file_type, process=False, skip_materials=True)
    return np.asarray(mesh.vertices, np.float64), np.asarray(mesh.faces, np.int64), text[:COMMENT_WITHIN_BYTES]


def _parse(path: Path) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Vertices and faces as they are stored, and the text that may name their frame."""
    reader = {".vtp": read_vtp, ".vtk": read_legacy_vtk}.get(path.suffix.lower(), _read_with_trimesh)
    try:
        vertices, faces, comment = reader(path)
        if reader is not _read_with_trimesh and len(vertices) and not len(faces):
            raise RefusedError("it holds only lines or points, such as a centreline. Give the wall of the vessels.")
        if len(faces) >= 4 and faces.min() >= 0 and np.isfinite(vertices).all(axis=1)[faces].all():
            return vertices, faces, comment
    except (MemoryError, OSError, RefusedError):
        raise
    except Exception:  # A parser fed a damaged file can raise anything.
        pass
    raise RefusedError("the file holds no surface, or is cut off or damaged. Export the triangles again.")


def _in_lps(vertices: np.ndarray, comment: bytes) -> tuple[np.ndarray, float | None]:
    """The vertices in LPS, which an unmarked surface is taken to be in, and the millimetres in a unit if stated."""
    mark = _SPACE.search(comment)
    if mark is None:
        return vertices, None
    space, scale = mark[1].decode().upper(), float(mark[2] or 0)
    if space not in ("LPS", "RAS"):  # Programs disagree on whether such letters say where an axis starts or points.
        raise RefusedError(f"it is marked SPACE={space}, and only LPS and RAS are known. Export it in one of those.")
    return vertices * RAS_TO_LPS.diagonal()[:3] if space == "RAS" else vertices, 1 / scale if scale else None


def read_mesh(path: Path) -> Mesh:
    with naming(path):
        try:
            if not path.is_file():
                raise RefusedError("there is no such file or folder. Check the path.")
            if path.stat().st_size > MAX_BYTES:
                raise RefusedError(f"the surface is past the limit of {MAX_BYTES >> 30} GiB. Decimate it.")
            vertices, faces, comment = _parse(path)
        except OSError as error:
            raise AccessError.of(error) from None
        vertices, mm_per_unit = _in_lps(vertices, comment)
    return Mesh(vertices, faces, str(path), mm_per_unit)


def stl_bytes(mesh: Mesh) -> bytes:
    """Binary STL. 3D Slicer reads the frame from the header, and SCALE=1 tells `read_mesh` that it is millimetres."""
    rows = np.zeros(len(mesh.faces), _FACET)
    corners = rows["corners"] = mesh.vertices[mesh.faces]
    rows["normal"] = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    return b"gpucad lumen. SPACE=LPS;SCALE=1".ljust(STL_HEADER_BYTES) + len(rows).to_bytes(4, "little") + rows.tobytes()
