"""The volume that is scored: canonical axes, whole HU, and 3 mm slabs in place of thin slices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Array
from gpucad.backends.threads import spans
from gpucad.errors import RefusedError
from gpucad.scan import AIR_HU, Orientation, Scan, regrid, spacing_of, transform

SLAB_UM = 3000
THIN_BELOW_MM = 2.4
MAX_INCREMENT_MM = 5.0
PIXEL_RANGE_MM = (0.1, 2.0)
Grid = tuple[tuple[int, ...], float, float]
"""The slabs' shape, pixel area and voxel volume: all that scoring needs of their geometry."""


@dataclass(frozen=True, eq=False)
class Slabs:
    hu: Array  # int16 [z, y, x], on the backend
    affine: np.ndarray
    """Index to millimetres along LPS from `origin_lps`. Leaving the origin out keeps its rounding out of results."""
    origin_lps: np.ndarray
    source_increment_mm: float
    slab_of_slice: np.ndarray
    """For each canonical slice of the scan, the slab that holds its centre, or -1."""
    orientation: Orientation

    @property
    def spacing_mm(self) -> np.ndarray:
        return spacing_of(self.affine)

    @property
    def pixel_mm2(self) -> float:
        return float(np.linalg.norm(np.cross(self.affine[:3, 1], self.affine[:3, 2])))

    @property
    def increment_mm(self) -> float:
        return increment_of(self.affine)

    @property
    def voxel_mm3(self) -> float:
        return self.pixel_mm2 * self.increment_mm

    @property
    def grid(self) -> Grid:
        return self.hu.shape, self.pixel_mm2, self.voxel_mm3

    @property
    def averaged(self) -> bool:
        return _is_thin(self.source_increment_mm)

    def position(self, index_zyx: np.ndarray) -> np.ndarray:
        return transform(self.affine, index_zyx)

    def index(self, points_mm: np.ndarray) -> np.ndarray:
        return transform(np.linalg.inv(self.affine), points_mm)

    def handling(self) -> dict[str, Any]:
        """How slices were treated, for the record."""
        lower_edge = self.origin_lps + self.position(np.array([-0.5, 0, 0]))
        return {
            "method": "averaged into 3 mm slabs from the lowest slice" if self.averaged else "kept",
            "source_increment_mm": round(self.source_increment_mm, 4),
            "increment_mm": round(self.increment_mm, 4),
            "lower_edge_z_mm": round(float(lower_edge[2]), 3),
            "count": len(self.hu),
        }

    def to_scan_grid(self, index: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """A uint8 volume of the scan's own `shape` and axis order, with `values` at the slabs' flat `index`."""
        out = np.zeros(shape, np.uint8)
        canonical = self.orientation.apply(out)
        z, y, x = np.unravel_index(index, self.hu.shape)
        for place in np.flatnonzero(np.isin(self.slab_of_slice, z)):
            mine = z == self.slab_of_slice[place]
            canonical[place, y[mine], x[mine]] = values[mine]
        return out


def increment_of(affine: np.ndarray) -> float:
    """Distance between slices along their normal."""
    normal = np.cross(affine[:3, 1], affine[:3, 2])
    return float(abs(affine[:3, 0] @ normal) / np.linalg.norm(normal))


def _is_thin(increment_mm: float) -> bool:
    return round(increment_mm, 3) < THIN_BELOW_MM


def _whole_hu(voxels: Array, xp: Any) -> Array:
    if voxels.dtype == np.int16:
        return xp.maximum(voxels, np.int16(AIR_HU))
    voxels = voxels.astype(np.float32)
    if not bool(xp.isfinite(voxels).all()):
        raise RefusedError("some voxels are NaN or infinite, so the values are not HU. Give the scan as acquired.")
    return xp.rint(xp.clip(voxels, AIR_HU, 32767)).astype(np.int16)


def to_slabs(scan: Scan, backend: Backend) -> Slabs:
    """Slices under 2.4 mm apart are averaged, by overlap, into adjoining 3 mm slabs. A partial top slab is dropped."""
    xp, canonical = backend.xp, scan.canonical()
    affine = np.eye(4)
    affine[:3, :3] = canonical.affine[:3, :3].astype(np.float32)  # What NIfTI keeps, so that formats agree.
    increment, pixel = increment_of(affine), spacing_of(affine)[1:]
    if round(increment, 2) > MAX_INCREMENT_MM:
        raise RefusedError(
            f"the slices are {increment:.3g} mm apart, too thick to score (the limit is {MAX_INCREMENT_MM:g} mm). "
            "Give a reconstruction of 3 mm or less."
        )
    if pixel.min() < PIXEL_RANGE_MM[0] or pixel.max() > PIXEL_RANGE_MM[1]:
        raise RefusedError(
            f"the axial pixels are {pixel[0]:.3g} x {pixel[1]:.3g} mm, outside {PIXEL_RANGE_MM[0]} to "
            f"{PIXEL_RANGE_MM[1]} mm. Give an axial reconstruction, with its voxel size in millimetres."
        )
    turn, count = scan.orientation(), len(canonical.voxels)
    voxels = turn.apply(backend.upload(scan.voxels))
    if not _is_thin(increment):
        hu, slab_of_slice = xp.empty(voxels.shape, np.int16), np.arange(count)
        backend.map(lambda span: hu.__setitem__(span, _whole_hu(voxels[span], xp)), spans(count, 16))
        return Slabs(hu, affine, canonical.affine[:3, 3], increment, slab_of_slice, turn)

    # Whole micrometres as weights keep the float32 sums exact, and so the same on every backend.
    edges = np.rint(np.arange(count + 1) * round(increment, 5) * 1000).astype(int)
    hu = xp.empty(((edges[-1] + 1) // SLAB_UM, *voxels.shape[1:]), np.int16)
    if len(hu) < 2:
        raise RefusedError(f"it covers only {count * increment:.1f} mm from head to foot. Give the whole series.")

    def average(slab: int) -> None:
        overlap = np.diff(edges.clip(slab * SLAB_UM, (slab + 1) * SLAB_UM))
        total = xp.zeros(voxels.shape[1:], np.float32)
        for z in np.flatnonzero(overlap).tolist():
            total += _whole_hu(voxels[z], xp) * np.float32(overlap[z])
        total /= np.float32(overlap.sum())
        hu[slab] = xp.rint(total)

    backend.map(average, range(len(hu)))
    slab_of_slice = (edges[:-1] + edges[1:]) // (2 * SLAB_UM)
    slab_of_slice[slab_of_slice >= len(hu)] = -1
    step = SLAB_UM / 1000 / increment
    origin = transform(canonical.affine, np.array([(step - 1) / 2, 0, 0]))
    return Slabs(hu, regrid(affine, 0, (step, 1, 1)), origin, increment, slab_of_slice, turn)
