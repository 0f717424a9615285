"""Inputs made with none of the simulator's code, so that they share no assumption with training."""

import numpy as np

from gpucad import Mesh, Scan, analyze_vessels
from gpucad.scan import axial_affine

Z = np.arange(-40, 40.01, 0.1)
VOXEL = 0.4


def pipe(z, width_x, width_y=None, shift_x=0.0, is_capped=False):
    """A tube along z with elliptic sections."""
    angle = np.arange(48) * 2 * np.pi / 48
    z, a, b, shift = (
        v[:, None] for v in np.broadcast_arrays(z, width_x, width_x if width_y is None else width_y, shift_x)
    )
    grid = np.stack(np.broadcast_arrays(shift + a / 2 * np.cos(angle), b / 2 * np.sin(angle), z), axis=-1)
    ring = np.arange(grid.size // 3).reshape(grid.shape[:2])
    p, q, r, s = ring[:-1], np.roll(ring, -1, 1)[:-1], np.roll(ring, -1, 1)[1:], ring[1:]
    faces = [np.stack(corners, -1).reshape(-1, 3) for corners in ((p, q, r), (p, r, s))]
    for rim in (ring[0, ::-1], ring[-1]) if is_capped else ():
        faces.append(np.stack([np.full(46, rim[0]), rim[1:-1], rim[2:]], axis=1))
    return Mesh(grid.reshape(-1, 3), np.vstack(faces))


def depth(size_mm, *rods):
    """How far each voxel of a box lies inside round rods: start, end, and a diameter or one for each end."""
    axes = (np.arange(0, side, VOXEL, "f4") for side in size_mm[::-1])
    points = np.stack(np.meshgrid(*axes, indexing="ij")[::-1], axis=-1)
    inside = np.full(points.shape[:3], -np.inf, "f4")
    for start, end, diameter in rods:
        along, offset = np.subtract(end, start, dtype="f4"), points - np.float32(start)
        t = (offset @ along / max(along @ along, 1e-9)).clip(0, 1)
        radius = np.interp(t, [0, 1], np.broadcast_to(diameter, 2)) / 2
        inside = np.maximum(inside, radius - np.linalg.norm(offset - t[..., None] * along, axis=-1))
    return inside


def mask(inside):
    return Scan((inside > 0).astype(np.uint8), axial_affine(VOXEL))


def share(inside):
    return Scan((0.5 + inside / VOXEL).clip(0, 1), axial_affine(VOXEL))


def analysed(source, **options):
    return analyze_vessels(source, backend="cpu", units="mm", **options)


def kinds(result):
    return [finding.shape or finding.kind for finding in result.findings]
