"""A surface as a volume in which each voxel holds its share of lumen."""

import numpy as np

from gpucad.backends.tables import run_voxels
from gpucad.errors import RefusedError
from gpucad.geometry import norm
from gpucad.graphs import components
from gpucad.io.meshes import Mesh
from gpucad.scan import Scan, ScanInfo, axial_affine, check_size

FULL = 1000
SUBSAMPLES = 2
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
MIN_EXTENT_MM, MIN_RADIUS_MM, MAX_EXTENT_MM = 20.0, 0.25, 2500.0
MAX_RASTER_VOXELS = 400_000_000


def _welded(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """STL repeats every vertex for each of its triangles."""
    low, high = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
    keys = np.rint((mesh.vertices - low) * (2**20 / max((high - low).max(), 1e-30))).astype(np.int64) @ [
        1 << 42,
        1 << 21,
        1,
    ]
    _, first, vertex = np.unique(keys, return_index=True, return_inverse=True)
    faces = vertex[mesh.faces]
    return mesh.vertices[first], faces[np.all(faces != np.roll(faces, 1, axis=1), axis=1)]


def _closed(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, bool]:
    """Triangle corners, with a fan over each open end, and whether the triangles all turn the same way."""
    a, b = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    _, edge, uses = np.unique(
        np.minimum(a, b) * len(vertices) + np.maximum(a, b), return_inverse=True, return_counts=True
    )
    consistent = not np.any(np.bincount(edge, np.sign(a - b))[uses == 2])
    a, b = a[uses[edge] == 1], b[uses[edge] == 1]
    rim = np.unique(components(len(vertices), a, b)[1][a], return_inverse=True)[1]
    middles = np.stack(
        [np.bincount(rim, column) / np.bincount(rim) for column in (vertices[a] + vertices[b]).T / 2], axis=1
    )
    return np.vstack([vertices[faces], np.stack([vertices[b], vertices[a], middles[rim]], axis=1)]), consistent


def _crossings(corners: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where lines along x, at whole y and z, pass through triangles: the line, x, and which way the triangle faces."""
    low, high = (
        np.ceil(corners[..., 1:].min(axis=1)).astype(int),
        np.floor(corners[..., 1:].max(axis=1)).astype(int) + 1,
    )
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
    origin = corners.min(axis=(0, 1)) - margin * spacing
    shape = tuple((np.ceil((corners.max(axis=(0, 1)) - origin) / spacing).astype(int) + margin + 1)[::-1].tolist())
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


def rasterise(
    mesh: Mesh, units: str | None = None, spacing_xyz: tuple[float, ...] | None = None, margin: int = 4
) -> Scan:
    """Open ends are capped. Voxels are a fraction of the mean radius unless `spacing_xyz` says otherwise."""
    vertices, faces = _welded(mesh)
    if not len(faces):
        raise RefusedError("the surface has no area. Export the triangles again.")
    corners, consistent = _closed(vertices * MM_PER_UNIT[units or "mm"], faces)
    sides = np.ptp(corners.reshape(-1, 3), axis=0)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    if consistent:
        volume = abs(np.sum((corners[:, 0] - corners[0, 0]) * normals)) / 6
    else:
        rough = _fill(corners, consistent, np.full(3, sides.max() / 200), 1)
        volume = rough.voxels.sum() / FULL * rough.spacing_mm.prod()
    radius = 4 * volume / max(norm(normals).sum(), 1e-30)
    if radius < 1e-4 * sides.max():
        raise RefusedError("the surface encloses no lumen. Give the wall of a vessel tree.")
    if (units is None and (sides.max() < MIN_EXTENT_MM or radius < MIN_RADIUS_MM)) or sides.max() > MAX_EXTENT_MM:
        guess = (
            "not the right unit"
            if sides.max() > MAX_EXTENT_MM
            else "perhaps metres"
            if sides.max() < 1.5
            else "perhaps centimetres"
        )
        raise RefusedError(
            f"in {units or 'mm'}, the surface is {sides.max():.3g} mm across with vessels {2 * radius:.2g} mm "
            "wide: its unit is "
            f"unclear ({guess}). Say which with --units mm, cm or m."
        )
    size = max(min(radius / 3.5, max(0.35, radius / 12)), np.cbrt(sides.prod() / MAX_RASTER_VOXELS), sides.max() / 4000)
    scan = _fill(corners, consistent, np.array(spacing_xyz or (size,) * 3), margin)
    return Scan(scan.voxels, scan.affine, ScanInfo(source=mesh.source))
