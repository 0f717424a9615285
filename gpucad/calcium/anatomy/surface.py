"""An organ's boundary as points with outward normals, from our outlines or from a user's mask."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpucad.backends import HOST, Backend
from gpucad.backends.filters import block_means
from gpucad.backends.rows import in_chunks, joined
from gpucad.backends.tables import Array
from gpucad.errors import RefusedError
from gpucad.geometry import block_factors, differences, with_ones
from gpucad.scan import Scan, regrid, transform

MASK_CELL_MM = 2.0
"""A mask is coarsened to this first, which is finer than our own outlines are right."""
SECTION_HALF_MM = 4.0
"""An axial section is the points within this of its level: about one ring of the heart either way."""


def _derived(xp: Any, x: Array, y: Array, z: Array, ax: Array, ay: Array, az: Array, *out: Array) -> None:
    area = xp.sqrt(ax * ax + ay * ay + az * az)
    length = xp.maximum(area, 1e-9)
    for row, value in zip(
        out, (x, y, z, -(x * x + y * y + z * z) / 2, ax / length, ay / length, az / length, area), strict=True
    ):
        row[...] = value


def _signed_distance(xp: Any, x: Array, y: Array, z: Array, *patch: Array) -> Array:
    px, py, pz, _, nx, ny, nz, area = patch
    dx, dy, dz = x - px, y - py, z - pz
    along = dx * nx + dy * ny + dz * nz
    # Within a point's own patch, the sideways part of the distance is only the gap between points.
    sideways = xp.maximum(dx * dx + dy * dy + dz * dz - along * along - area / 2, 0)
    return xp.copysign(xp.sqrt(along * along + sideways), along)


def _flux(xp: Any, x: Array, y: Array, z: Array, dx: Array, dy: Array, *patch: Array) -> tuple[Array, Array]:
    """By the divergence theorem, these sum to the areas beyond a line and before it, times |(dx, dy)|²."""
    px, py, pz, _, nx, ny, _, area = patch
    beyond = dx * px + dy * py - (dx * x + dy * y)
    in_section = xp.abs(pz / SECTION_HALF_MM - xp.rint(z / SECTION_HALF_MM)) <= 1
    flux = beyond * (dx * (nx * area) + dy * (ny * area)) * in_section
    return flux * (beyond > 0), flux * (beyond < 0)


def _smaller_over_larger(xp: Any, a: Array, b: Array) -> Array:
    return xp.minimum(xp.abs(a), xp.abs(b)) / xp.maximum(xp.maximum(xp.abs(a), xp.abs(b)), 1e-30)


@dataclass(frozen=True, eq=False)
class Patches:
    """A surface on a backend. Points that are asked about are [4, n]: x, y, z and 1."""

    table: Array  # [8, patches]: x, y, z, minus half their squared sum, the unit normal, the area
    backend: Backend

    @property
    def points(self) -> Array:
        return self.table[:3]

    @property
    def normals(self) -> Array:
        return self.table[4:7]

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """Each point's distance to the surface, negative inside, and the [3, n] outward normal there."""
        backend, sites = self.backend, self.table[:4]
        # Of the squared distance |a|² - 2 (a.b - |b|² / 2), only the bracket depends on the patch.
        index = in_chunks(lambda some: (some @ sites).argmax(axis=1), points.T, sites[0].nbytes, backend)
        patch = self.table.take(index, axis=1)
        return backend.elementwise(_signed_distance, *points[:3], *patch), patch[4:7]

    def area_ratio(self, points: Array, normals: Array) -> Array:
        """Smaller over larger part of each point's axial section, cut by the line through it across its normal."""
        backend = self.backend

        def ratio(chunk: slice) -> Array:
            sides = backend.elementwise(_flux, *points[:3, chunk, None], *normals[:2, chunk, None], *self.table)
            return backend.elementwise(_smaller_over_larger, *(side.sum(axis=1) for side in sides))

        return joined(backend.map(ratio, backend.chunks(points.shape[1], 4 * self.table[0].nbytes)), backend)


@dataclass(frozen=True, eq=False)
class Surface:
    rows: np.ndarray  # [6, n]: each point, and its outward normal, which is as long as the area that it stands for

    @classmethod
    def of_rings(cls, rings: np.ndarray) -> "Surface":
        """From [levels, rays, 3] closed outlines, stacked upwards and running from +x towards +y."""
        rows = np.empty((6, *rings.shape[:2]))
        points = rows[:3]
        points[...] = rings.transpose(2, 0, 1)
        around, up = (
            points @ differences(rings.shape[1], is_closed=True).T,
            differences(len(rings)) @ points,
        )
        for axis, (a, b) in enumerate(((1, 2), (2, 0), (0, 1))):
            np.subtract(around[a] * up[b], around[b] * up[a], out=rows[3 + axis])
        return cls(rows.reshape(6, -1))

    @classmethod
    def of_mask(cls, mask: Scan, origin_lps: np.ndarray) -> "Surface":
        """From the non-zero voxels of a mask on any grid. cuCIM has no marching cubes, so this is host work."""
        from skimage.measure import marching_cubes

        on = HOST.to_host(mask.voxels) != 0
        if not on.any():
            raise RefusedError(
                f"the mask {mask.info.source} is empty. Give one that marks the organ with non-zero values."
            )
        factors = np.array(block_factors(mask.spacing_mm, on.shape, MASK_CELL_MM))
        on = np.pad(on, [(0, spare) for spare in -np.array(on.shape) % factors])  # A cropped mask ends inside a cell.
        percent = np.pad(block_means(on * np.int16(100), factors.tolist(), HOST), 1)
        vertices, faces, _, _ = marching_cubes(percent, min(50, percent.max() / 2))
        corners = transform(regrid(mask.affine, (factors - 1) / 2 - factors, factors), vertices)[faces] - origin_lps
        areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
        points = corners.mean(axis=1)
        return cls(np.vstack([points.T, areas.T * np.sign(np.sum(points * areas))]))

    def __add__(self, other: "Surface") -> "Surface":
        return Surface(np.concatenate([self.rows, other.rows], axis=1))

    @property
    def points(self) -> np.ndarray:
        return self.rows[:3].T

    @property
    def areas(self) -> np.ndarray:
        return self.rows[3:].T

    @cached_property
    def box(self) -> np.ndarray:
        return np.array([self.rows[:3].min(axis=1), self.rows[:3].max(axis=1)])

    def on(self, backend: Backend) -> Patches:
        table = backend.xp.empty((8, self.rows.shape[1]))
        backend.elementwise(_derived, *backend.upload(self.rows), *table)
        return Patches(table, backend)

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Patches.nearest` for [n, 3] points on the host, with [n, 3] normals."""
        distance, normals = self.on(HOST).nearest(with_ones(points).T)
        return distance, normals.T
