"""The volume that is scored: canonical axes, whole HU, and 3 mm slabs in place of thin slices."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpucad.backends import HOST, Backend
from gpucad.backends.tables import Array
from gpucad.errors import RefusedError
from gpucad.scan import AIR_HU, Orientation, Scan, regrid, spacing_of, transform

SLAB_UM = 3000
THIN_BELOW_MM = 2.4
MAX_INCREMENT_MM = 5.0
PIXEL_RANGE_MM = (0.1, 2.0)
PHASE_SHIFT = 0.37
"""Origins usually lie on whole or half voxels, where their rounding would decide the phase."""
INT16_RANGE = np.float32(-32768), np.float32(32767)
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

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        return spacing_of(self.affine)

    @cached_property
    def to_index(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @property
    def to_lps(self) -> np.ndarray:
        return np.vstack([np.column_stack([self.affine[:3, :3], self.origin_lps]), self.affine[3]])

    @cached_property
    def phase(self) -> np.ndarray:
        """The first voxel's index in a grid that starts at the patient's origin. Cropping moves no cell of that."""
        return np.floor(self.index(self.origin_lps) + PHASE_SHIFT).astype(int)

    @cached_property
    def pixel_mm2(self) -> float:
        return math.hypot(*_normal(self.affine))

    @cached_property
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
        return transform(self.to_index, points_mm)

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


def _normal(affine: np.ndarray) -> tuple[float, float, float]:
    """Of a slice, as long as a pixel's area."""
    (ax, bx), (ay, by), (az, bz) = affine[:3, 1:3].tolist()
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


def increment_of(affine: np.ndarray) -> float:
    """Distance between slices along their normal."""
    normal = _normal(affine)
    return float(abs(affine[:3, 0] @ normal) / math.hypot(*normal))


def _is_thin(increment_mm: float) -> bool:
    return round(increment_mm, 3) < THIN_BELOW_MM


def _whole_numbers(voxels: Array, where: Backend) -> Array:
    xp, out = where.xp, where.xp.empty(voxels.shape, np.int16)

    def convert(chunk: slice) -> None:
        values = voxels[chunk].astype(np.float32)
        if not xp.isfinite(values).all():
            raise RefusedError("some voxels are NaN or infinite, so the values are not HU. Give the scan as acquired.")
        out[chunk] = xp.rint(values.clip(*INT16_RANGE, out=values), out=values)

    where.map(convert, where.chunks(len(out), 2 * out[0].nbytes))
    return out


def resident(scan: Scan, backend: Backend) -> Scan:
    """The scan on the backend, as int16 in canonical order. Other types are rounded before they are copied."""
    voxels = scan.voxels
    if voxels.dtype != np.int16:
        is_on_device = hasattr(voxels, "__cuda_array_interface__")
        voxels = _whole_numbers(backend.upload(voxels), backend) if is_on_device else _whole_numbers(voxels, HOST)
    return scan.canonical(backend.upload(voxels))


def _check_spacing(increment_mm: float, pixel_mm: list[float]) -> None:
    if round(increment_mm, 2) > MAX_INCREMENT_MM:
        raise RefusedError(
            f"the slices are {increment_mm:.3g} mm apart, too thick to score (the limit is {MAX_INCREMENT_MM:g} mm). "
            "Give a reconstruction of 3 mm or less."
        )
    if min(pixel_mm) < PIXEL_RANGE_MM[0] or max(pixel_mm) > PIXEL_RANGE_MM[1]:
        raise RefusedError(
            f"the axial pixels are {pixel_mm[0]:.3g} x {pixel_mm[1]:.3g} mm, outside {PIXEL_RANGE_MM[0]} to "
            f"{PIXEL_RANGE_MM[1]} mm. Give an axial reconstruction, with its voxel size in millimetres."
        )


def _kept(voxels: Array, backend: Backend) -> Array:
    xp, hu = backend.xp, backend.xp.empty(voxels.shape, np.int16)
    chunks = backend.chunks(len(hu), hu.nbytes // len(hu) // 4)  # One pass gains nothing from the cache.
    backend.map(lambda chunk: xp.maximum(voxels[chunk], np.int16(AIR_HU), out=hu[chunk]), chunks)
    return hu


def _weighted(xp: Any, hu: Array, weight_um: Array, total: Array) -> None:
    total += xp.maximum(hu, np.int16(AIR_HU)) * weight_um


def _rounded_mean(xp: Any, total: Array, weight_um: Array, out: Array) -> None:
    out[...] = xp.rint(total.astype(np.float32) / weight_um).astype(np.int16)


def _averaged(voxels: Array, edges_um: np.ndarray, backend: Backend) -> Array:
    """Whole micrometres as weights keep the int32 sums exact, and so the same on every backend."""
    xp, bottoms = backend.xp, np.arange((edges_um[-1] + 1) // SLAB_UM) * SLAB_UM
    first, past = np.searchsorted(edges_um, bottoms, "right") - 1, np.searchsorted(edges_um, bottoms + SLAB_UM)
    # Row k has the k-th slice of each slab, and how much of it lies in that slab.
    ends = (first + np.arange((past - first).max() + 1)[:, None]).clip(max=len(voxels))
    overlap = np.diff(edges_um[ends].clip(bottoms, bottoms + SLAB_UM), axis=0).astype(np.int32)
    slices, weights = backend.upload(ends[:-1].clip(max=len(voxels) - 1)), backend.upload(overlap[..., None, None])
    sums = backend.upload(overlap.sum(axis=0, dtype=np.float32)[:, None, None])
    hu = xp.empty((len(bottoms), *voxels.shape[1:]), np.int16)

    def average(chunk: slice) -> None:
        total = xp.zeros(hu[chunk].shape, np.int32)
        for k in np.flatnonzero(overlap[:, chunk].any(axis=1)).tolist():
            backend.elementwise(_weighted, voxels[slices[k, chunk]], weights[k, chunk], total)
        backend.elementwise(_rounded_mean, total, sums[chunk], hu[chunk])

    backend.map(average, backend.chunks(len(hu), 2 * hu[0].nbytes))
    return hu


def to_slabs(scan: Scan, backend: Backend, volume: Scan | None = None) -> Slabs:
    """Slices under 2.4 mm apart are averaged, by overlap, into adjoining 3 mm slabs. A partial top slab is dropped.

    `volume` is the scan's `resident` copy, if there already is one.
    """
    volume = volume or resident(scan, backend)
    affine, count = np.eye(4), len(volume.voxels)
    affine[:3, :3] = volume.affine[:3, :3].astype(np.float32)  # What NIfTI keeps, so that formats agree.
    increment = increment_of(affine)
    _check_spacing(increment, spacing_of(affine)[1:].tolist())
    if not _is_thin(increment):
        hu = _kept(volume.voxels, backend)
        return Slabs(hu, affine, volume.affine[:3, 3], increment, np.arange(count), scan.orientation)

    edges_um = np.rint(np.arange(count + 1) * round(increment, 5) * 1000).astype(int)
    if edges_um[-1] + 1 < 2 * SLAB_UM:
        raise RefusedError(f"it covers only {count * increment:.1f} mm from head to foot. Give the whole series.")
    hu = _averaged(volume.voxels, edges_um, backend)
    slab_of_slice = (edges_um[:-1] + edges_um[1:]) // (2 * SLAB_UM)
    slab_of_slice[slab_of_slice >= len(hu)] = -1
    step = SLAB_UM / 1000 / increment
    origin = transform(volume.affine, np.array([(step - 1) / 2, 0, 0]))
    return Slabs(hu, regrid(affine, 0, (step, 1, 1)), origin, increment, slab_of_slice, scan.orientation)
