"""The forms in which each real tree is trained on and tested."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpucad import Scan
from gpucad.io.marks import Mark
from gpucad.io.meshes import Mesh
from gpucad.scan import axial_affine, regrid, transform
from gpucad.simulate.vessels import angiogram
from gpucad.vessels.lumen.voxelise import FULL, Raster, rasterise
from gpucad.vessels.tree import Tree
from training.lesions import Wall, add_sac
from training.roughen import add_clutter, cut, doubled, segmented

COARSE_MM = (0.5, 0.5, 0.8)
CROPS, CROP_MM = 8, 44.0
ENLARGED = 0.3
"""The share of crops that are scaled up towards the size of the aorta, of which there is no real tree to learn."""
STENOSES, SPINDLES, SACS = 8, 1, 3
"""Put into each diseased copy."""


def shares(mesh: Mesh, spacing_xyz: tuple[float, ...] | None, rng: np.random.Generator | None = None) -> Scan:
    """Each voxel's share of lumen. With `rng` the grid lies at random, and the tree stays where it is."""
    turn = np.eye(4)
    if rng:
        turn[:3, :3] = Rotation.random(random_state=rng).as_matrix()
    raster = rasterise(replace(mesh, vertices=transform(turn.T, mesh.vertices)), "mm", spacing_xyz, margin=8)
    return replace(raster, voxels=raster.voxels / np.float32(FULL), affine=turn @ raster.affine)


def as_surface(share: Scan) -> Scan:
    """As a capped surface's raster."""
    return Raster(np.pad(np.rint(share.voxels * FULL).astype(np.int16), 3), regrid(share.affine, -3))


def as_mask(share: Scan) -> Scan:
    return Scan((share.voxels >= 0.5).astype(np.uint8), share.affine)


def as_angiogram(share: Scan, rng: np.random.Generator) -> Scan:
    return angiogram(share, rng, blur=rng.uniform(0.5, 0.9), noise=rng.uniform(0.01, 0.06))


def enlarged(scan: Scan, marks: list[Mark], scale: float) -> tuple[Scan, list[Mark]]:
    larger = [
        replace(m, point_mm=tuple(scale * np.array(m.point_mm)), extent_mm=scale * (m.extent_mm or 0)) for m in marks
    ]
    return replace(scan, affine=np.diag([scale] * 3 + [1]) @ scan.affine), larger


def _diseased(
    mesh: Mesh, tree: Tree, marks: list[Mark], spacing_xyz: tuple[float, ...] | None, rng: np.random.Generator
) -> Scan:
    wall = Wall(mesh, tree)
    for insert in [wall.widen] * SPINDLES + [wall.narrow] * STENOSES:
        insert(marks, rng)
    share = shares(wall.mesh, spacing_xyz, rng if spacing_xyz else None)
    for _ in range(SACS):
        add_sac(share, tree, marks, rng)
    return share


def _scanner(low_mm: float, high_mm: float, rng: np.random.Generator) -> tuple[float, ...]:
    size = rng.uniform(low_mm, high_mm)
    return size, size, min(size * rng.uniform(1, 1.7), 0.8)


def _crop(share: Scan, marks: list[Mark], middle: np.ndarray, rng: np.random.Generator) -> tuple[Scan, list[Mark]]:
    """The place round a point, turned and stretched, as a surface's raster or as a mask."""
    kind, turns = rng.choice(["surface", "mask", "rough", "rough"]), Rotation.random(2, random_state=rng).as_matrix()
    stretch = turns[0] * np.exp(rng.normal(0, 0.1, 3) + rng.uniform(-0.15, 0.3)) @ turns[1]
    spacing = np.array((rng.uniform(0.31, 0.38),) * 3 if kind == "surface" else _scanner(0.35, 0.6, rng))[::-1]
    shape = np.ceil(CROP_MM / spacing).astype(int)
    affine = axial_affine(spacing, rng.normal(0, 2, 3) - CROP_MM / 2)
    to_source = (
        np.linalg.inv(share.affine) @ np.block([[np.linalg.inv(stretch), middle[:, None]], [np.zeros(3), 1]]) @ affine
    )
    scan = Scan(ndimage.affine_transform(share.voxels, to_source, output_shape=tuple(shape), order=1), affine)
    scale = np.cbrt(np.linalg.det(stretch))
    moved = [
        replace(m, point_mm=tuple(stretch @ (m.point_mm - middle)), extent_mm=scale * (m.extent_mm or 0)) for m in marks
    ]
    moved = [replace(m, certain=m.certain and np.abs(m.point_mm).max() < CROP_MM / 2 - 10) for m in moved]
    if kind == "rough":
        return segmented(scan, moved, rng)
    return as_surface(scan) if kind == "surface" else as_mask(scan), moved


def _crops(mesh: Mesh, tree: Tree, known: list[Mark], rng: np.random.Generator) -> Iterator[tuple[Scan, list[Mark]]]:
    """Many versions of the few places that teach most: real sacs, wide vessels and forks, and inserted lesions."""
    share, marks, weight = shares(mesh, None), list(known), tree.lines.radius**3
    wide = tree.lines.points[rng.choice(len(weight), CROPS, p=weight / weight.sum())]
    for middle in [*(mark.point_mm for mark in known if mark.certain for _ in range(CROPS)), *wide]:
        yield _crop(share, marks, np.array(middle), rng)
    wall = Wall(mesh, tree)
    for _ in range(CROPS // 2):
        wall.narrow(marks, rng)
    share = shares(wall.mesh, None)
    for _ in range(CROPS):
        add_sac(share, tree, marks, rng)
    for mark in marks[len(known) :]:
        yield _crop(share, marks, np.array(mark.point_mm), rng)


def forms(
    mesh: Mesh, tree: Tree, known: list[Mark], rng: np.random.Generator
) -> Iterator[tuple[str, Scan, list[Mark]]]:
    """The name, the scan and the marks of each. `coarse` and `rough` ones have only the tree's real sacs."""
    yield "coarse", as_mask(shares(mesh, COARSE_MM)), known
    for is_dense in (False, False, True):
        share = shares(mesh, _scanner(0.42, 0.6, rng), rng)
        add_clutter(share, tree, known, rng)
        yield "rough", *cut(*segmented(*(doubled(share, known) if is_dense else (share, known)), rng), rng)

    marks = list(known)
    share = _diseased(mesh, tree, marks, None, rng)
    yield "surface", replace(share, voxels=np.rint(share.voxels * FULL).astype(np.int16)), marks
    for _ in range(2):
        marks = list(known)
        yield "volume", as_angiogram(_diseased(mesh, tree, marks, _scanner(0.4, 0.55, rng), rng), rng), marks
    marks = list(known)
    share = _diseased(mesh, tree, marks, _scanner(0.33, 0.55, rng), rng)
    yield "mask", *cut(*((as_mask(share), marks) if rng.random() < 0.6 else segmented(share, marks, rng)), rng)
    for crop in _crops(mesh, tree, known, rng):
        yield "crop", *(enlarged(*crop, rng.uniform(1.3, 4)) if rng.random() < ENLARGED else crop)
