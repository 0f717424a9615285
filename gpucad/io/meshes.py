"""Surfaces: STL, PLY, OBJ and VTP."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpucad.errors import RefusedError, naming
from gpucad.geometry import unit
from gpucad.io.vtp import read_vtp
from gpucad.scan import ScanInfo

SUFFIXES = (".stl", ".ply", ".obj", ".vtp")
MAX_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Mesh:
    """A vessel's wall as triangles, open-ended or closed.

    Attributes:
        vertices: [n, 3] positions, in the unit that `analyze_vessels` is given.
        faces: [m, 3] rows of `vertices`.
        source: Its name in messages and reports.
    """

    vertices: np.ndarray
    faces: np.ndarray
    source: str = "mesh"

    @property
    def info(self) -> ScanInfo:
        return ScanInfo(self.source)


def is_mesh_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _parse(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if path.suffix.lower() == ".vtp":
        return read_vtp(path)
    import trimesh

    with open(path, "rb") as file:
        mesh = trimesh.load_mesh(file, file_type=path.suffix[1:].lower(), process=False, skip_materials=True)
    return np.asarray(mesh.vertices, np.float64), np.asarray(mesh.faces, np.int64)


def read_mesh(path: Path) -> Mesh:
    with naming(path):
        if not path.is_file():
            raise RefusedError("there is no such file or folder. Check the path.")
        if path.stat().st_size > MAX_BYTES:
            raise RefusedError(f"the surface is past the limit of {MAX_BYTES >> 30} GiB. Decimate it.")
        try:
            vertices, faces = _parse(path)
            usable = len(faces) >= 4 and faces.min() >= 0 and np.isfinite(vertices[faces]).all()
        except MemoryError:
            raise
        except Exception:  # A parser fed a damaged file can raise anything.
            usable = False
        if not usable:
            raise RefusedError("the file holds no surface, or is cut off or damaged. Export the triangles again.")
    return Mesh(vertices, faces, str(path))


def stl_bytes(mesh: Mesh) -> bytes:
    """Binary STL. 3D Slicer reads the frame from the header."""
    rows = np.zeros(len(mesh.faces), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    corners = rows["corners"] = mesh.vertices[mesh.faces]
    rows["normal"] = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    return b"gpucad lumen. SPACE=LPS".ljust(80) + len(rows).to_bytes(4, "little") + rows.tobytes()
