"""The lumen's wall, by marching cubes and Taubin smoothing."""

import numpy as np
from scipy.sparse import csr_array
from skimage.measure import marching_cubes

from gpucad.io.meshes import Mesh
from gpucad.scan import transform
from gpucad.vessels.tree import Tree

BLOCK = 16
SHRINK, INFLATE, ROUNDS = 0.5, -0.53, 10


def taubin(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Smooth without shrinking: each step towards the neighbours' mean is followed by a slightly larger one away."""
    a, b = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    weights = (1 / np.bincount(a).clip(1)).astype(np.float32)[a]
    mean, centre = csr_array((weights, (a, b)), shape=(len(vertices),) * 2), vertices.mean(axis=0)
    points = (vertices - centre).astype(np.float32)
    for factor in (SHRINK, INFLATE) * ROUNDS:
        points += np.float32(factor) * (mean @ points - points)
    return points + centre


def wall_of(tree: Tree) -> Mesh:
    """A closed surface with outward normals. Only blocks that hold lumen are visited."""
    zyx = np.stack(np.unravel_index(tree.lumen, tree.image.values.shape), axis=1)
    low = zyx.min(axis=0) - 1
    zyx -= low
    blocks = zyx.max(axis=0) // BLOCK + 1
    volume, used = np.zeros(blocks * BLOCK + 1, np.uint8), np.zeros(blocks, bool)
    volume[tuple(zyx.T)] = 1
    for back in np.ndindex(2, 2, 2):  # A voxel on a block's first face is also on the last face of the one before.
        used[tuple(((zyx - back) // BLOCK).T)] = True
    parts, triangles, count = [], [], 0
    for corner in np.argwhere(used) * BLOCK:
        block = volume[tuple(map(slice, corner, corner + BLOCK + 1))]
        if not block.all():
            vertices, faces, _, _ = marching_cubes(block, 0.49)
            parts.append(vertices + corner)
            triangles.append(faces + count)
            count += len(vertices)
    points = np.vstack(parts)
    _, first, vertex = np.unique(
        np.rint(points * 4).astype(np.int64) @ [1 << 40, 1 << 20, 1], return_index=True, return_inverse=True
    )
    faces, points = vertex[np.vstack(triangles)], transform(tree.image.affine, points[first] + low)
    corners = points[faces] - points.mean(axis=0)
    if np.sum(corners[:, 0] * np.cross(corners[:, 1], corners[:, 2])) < 0:
        faces = faces[:, ::-1]
    return Mesh(taubin(points, faces), faces)
