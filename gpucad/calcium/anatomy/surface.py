"""An organ's boundary as points with outward normals, from our outlines or from a user's mask."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from gpucad.errors import RefusedError
from gpucad.geometry import block_factors, block_means, unit
from gpucad.scan import Scan, regrid, transform

MASK_CELL_MM = 2.0
SLICE_HALF_MM = 4.0


@dataclass(frozen=True, eq=False)
class Surface:
    points: np.ndarray  # [n, 3]
    areas: np.ndarray  # [n, 3]: outward normals, each as long as the area that its point stands for

    @classmethod
    def of_rings(cls, rings: np.ndarray) -> "Surface":
        """From [levels, rays, 3] closed outlines, stacked upwards and running from +x towards +y."""
        around = np.roll(rings, -1, axis=1) - np.roll(rings, 1, axis=1)
        return cls(rings.reshape(-1, 3), np.cross(around / 2, np.gradient(rings, axis=0)).reshape(-1, 3))

    @classmethod
    def of_mask(cls, mask: Scan, origin_lps: np.ndarray) -> "Surface":
        """From the non-zero voxels of a mask on any grid."""
        from skimage.measure import marching_cubes

        on = np.asarray(mask.voxels) != 0
        if not on.any():
            raise RefusedError(
                f"the mask {mask.info.source} is empty. Give one that marks the organ with non-zero values."
            )
        factors = np.array(block_factors(mask.spacing_mm, on.shape, MASK_CELL_MM))
        share = np.pad(block_means(on * np.int16(100), factors.tolist(), np), 1)
        vertices, faces, _, _ = marching_cubes(share, min(50, share.max() / 2))
        corners = transform(regrid(mask.affine, (factors - 1) / 2 - factors, factors), vertices)[faces] - origin_lps
        areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
        points = corners.mean(axis=1)
        return cls(points, areas * np.sign(np.sum(points * areas)))

    def __add__(self, other: "Surface") -> "Surface":
        return Surface(np.vstack([self.points, other.points]), np.vstack([self.areas, other.areas]))

    @cached_property
    def _tree(self) -> Any:
        return KDTree(self.points, leafsize=32, balanced_tree=False, compact_nodes=False)

    @cached_property
    def box(self) -> np.ndarray:
        return np.array([self.points.min(axis=0), self.points.max(axis=0)])

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance to the surface, negative inside, and the outward normal there."""
        distance, index = self._tree.query(points)
        normal = unit(self.areas[index])
        along = np.sum((points - self.points[index]) * normal, axis=1)
        # Within a sample's own patch, the sideways part of the distance is only the gap between samples.
        sideways = np.maximum(distance**2 - along**2 - np.linalg.norm(self.areas[index], axis=1) / 2, 0)
        return np.copysign(np.sqrt(along**2 + sideways), along), normal

    def area_ratio(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Smaller over larger part of each point's axial section, cut by the line through it across `normals`."""
        ratio = np.zeros(len(points))
        level = np.rint(points[:, 2] / SLICE_HALF_MM)
        for height in np.unique(level):
            mine, near = level == height, np.abs(self.points[:, 2] / SLICE_HALF_MM - height) <= 1
            direction = unit(normals[mine, :2])
            beyond = direction @ self.points[near, :2].T - np.sum(direction * points[mine, :2], axis=1)[:, None]
            flux = beyond * (direction @ self.areas[near, :2].T)  # By the divergence theorem, these sum to the area.
            parts = np.abs([np.sum(flux * (beyond > 0), axis=1), np.sum(flux * (beyond < 0), axis=1)])
            ratio[mine] = parts.min(axis=0) / np.maximum(parts.max(axis=0), 1e-9)
        return ratio
