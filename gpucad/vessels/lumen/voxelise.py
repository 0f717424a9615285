"""A surface as a volume in which each voxel holds its share of lumen."""

from dataclasses import dataclass, field

import numpy as np

from gpucad.backends.tables import run_voxels
from gpucad.errors import RefusedError
from gpucad.geometry import norm
from gpucad.io.meshes import Mesh
from gpucad.scan import Scan, ScanInfo, axial_affine, check_size, transform
from gpucad.vessels.lumen.frame import principal_frame
from gpucad.vessels.lumen.mending import closed, single_sided, welded

FULL = 1000
SUBSAMPLES = 2
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
MIN_EXTENT_MM, MIN_RADIUS_MM, MAX_EXTENT_MM = 20.0, 0.25, 2500.0
MAX_EXTENT_M = 1.5
"""A surface that is fewer units across is more likely a body's vessels in metres than a small one in centimetres."""
MAX_RASTER_VOXELS = 400_000_000
ROUGH_SIDE = 100
"""Voxels along a first raster, which only measures the volume of a surface whose faces turn both ways."""
SIZES_AN_OCTAVE = 64
"""Voxel sizes are steps of a ladder, so that the last bits of a surface's coordinates do not move its grid."""


@dataclass(frozen=True, eq=False)
class Raster(Scan):
    """A surface's voxels, with its `openings` as `Image` holds them."""

    openings: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))


def _bounds(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One axis at a time, which NumPy reduces several times faster than rows of three."""
    axes = corners.reshape(-1, 3).T
    return np.array([axis.min() for axis in axes]), np.array([axis.max() for axis in axes])


def _crossings(corners: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where lines along x, at whole y and z, pass through triangles: the line, x, and which way the triangle faces."""
    a, b, c = corners[..., 1:].transpose(1, 0, 2)
    low = np.ceil(np.minimum(np.minimum(a, b), c)).astype(int)
    high = np.floor(np.maximum(np.maximum(a, b), c)).astype(int) + 1
    sides = high - low
    count = sides.prod(axis=1)
    face, k = np.repeat(np.arange(len(corners)), count), run_voxels(0 * count, count)
    y, z = low[face, 0] + k % sides[face, 0], low[face, 1] + k // sides[face, 0]
    dy, dz = corners[:, :, 1].T[:, face] - y, corners[:, :, 2].T[:, face] - z
    weights = dy[[1, 2, 0]] * dz[[2, 0, 1]] - dy[[2, 0, 1]] * dz[[1, 2, 0]]
    hit = np.flatnonzero((weights.min(axis=0) > 0) | (weights.max(axis=0) < 0))
    weights = weights[:, hit]
    return (
        z[hit] * rows + y[hit],
        np.sum(weights * corners[face[hit], :, 0].T, axis=0) / weights.sum(axis=0),
        np.sign(weights[0]),
    )


def _fill(corners: np.ndarray, consistent: bool, spacing: np.ndarray, margin: int) -> Scan:
    low, high = _bounds(corners)
    origin = low - margin * spacing
    shape = tuple((np.ceil((high - origin) / spacing).astype(int) + margin + 1)[::-1].tolist())
    check_size(shape)
    # The odd shift keeps lines off the edges and corners of a mesh that was made on a grid.
    placed = ((corners - origin) / spacing + 0.5) * [1, SUBSAMPLES, SUBSAMPLES] - [0, 0.50013717, 0.50029173]
    rows = shape[1] * SUBSAMPLES
    line, x, facing = _crossings(placed, rows)
    order = np.lexsort((x, line))
    line, x, facing = line[order], x[order], facing[order]
    first = np.flatnonzero(np.diff(line, prepend=-1))
    depth = np.cumsum(facing) if consistent else np.arange(1, len(x) + 1)
    depth = depth - np.repeat(np.append(0, depth)[first], np.diff(first, append=len(x)))
    inside = np.flatnonzero(((depth != 0) if consistent else (depth % 2 == 1))[:-1] & (line[1:] == line[:-1]))
    enter, leave, line = x[inside], x[inside + 1], line[inside]
    start, stop = enter.astype(int), leave.astype(int) + 1
    cell, run = run_voxels(start, stop), np.repeat(np.arange(len(start)), stop - start)
    share = np.minimum(cell + 1, leave[run]) - np.maximum(cell, enter[run])
    index = ((line // rows // SUBSAMPLES * shape[1] + line % rows // SUBSAMPLES) * shape[2])[run] + cell
    volume = np.zeros(shape, np.int16)
    np.add.at(volume.ravel(), index, np.rint(share * (FULL / SUBSAMPLES**2)).astype(np.int16))
    return Scan(volume, axial_affine(spacing[::-1], origin))


def unclear_unit(units: str | None, extent_mm: float, width_mm: float, guess: str) -> RefusedError:
    return RefusedError(
        f"in {units or 'mm'}, the surface is {extent_mm:.3g} mm across with vessels {width_mm:.2g} mm wide: its unit "
        f"is unclear ({guess}). Say which with --units mm, cm or m."
    )


def rasterise(
    mesh: Mesh, units: str | None = None, spacing_xyz: tuple[float, ...] | None = None, margin: int = 4
) -> Raster:
    """Open ends are capped. Voxels are a fraction of the mean radius, and run along the surface's principal axes.

    With `spacing_xyz`, they are that size and run along the patient's axes, as a scanner's would.
    """
    stated = MM_PER_UNIT[units] if units else mesh.mm_per_unit
    vertices, faces = welded(mesh)
    if not len(faces):
        raise RefusedError("the surface has no area. Export the triangles again.")
    vertices = vertices.astype(np.float64) * (stated or 1.0)
    placement = np.eye(4) if spacing_xyz else principal_frame(vertices)
    corners, consistent, rims = closed(transform(np.linalg.inv(placement), vertices), single_sided(faces))
    low, high = _bounds(corners)
    sides = high - low
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    if consistent:
        volume = abs(np.sum((corners[:, 0] - corners[0, 0]) * normals)) / 6
    else:
        rough = _fill(corners, consistent, np.full(3, sides.max() / ROUGH_SIDE), 1)
        volume = rough.voxels.sum() / FULL * rough.spacing_mm.prod()
    radius = 4 * volume / max(norm(normals).sum(), 1e-30)
    if radius < 1e-4 * sides.max():
        raise RefusedError("the surface encloses no lumen. Give the wall of a vessel tree.")
    if (stated is None and (sides.max() < MIN_EXTENT_MM or radius < MIN_RADIUS_MM)) or sides.max() > MAX_EXTENT_MM:
        is_too_large = sides.max() > MAX_EXTENT_MM
        small_unit = "metres" if sides.max() < MAX_EXTENT_M else "centimetres"
        guess = "not the right unit" if is_too_large else f"perhaps {small_unit}"
        raise unclear_unit(units, sides.max(), 2 * radius, guess)
    size = max(min(radius / 3.5, max(0.35, radius / 12)), np.cbrt(sides.prod() / MAX_RASTER_VOXELS), sides.max() / 4000)
    size = 2 ** (np.round(SIZES_AN_OCTAVE * np.log2(size)) / SIZES_AN_OCTAVE)
    scan = _fill(corners, consistent, np.array(spacing_xyz or (size,) * 3), margin)
    openings = np.column_stack([transform(np.linalg.inv(scan.affine), rims[:, :3]), rims[:, 3]])
    return Raster(scan.voxels, placement @ scan.affine, ScanInfo(source=mesh.source), openings)
