"""Training trees: real vessels narrowed and given sacs artificially, and phantoms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from gpucad import Scan
from gpucad.geometry import across, norm, unit
from gpucad.io.marks import Mark
from gpucad.io.meshes import Mesh
from gpucad.scan import transform
from gpucad.simulate import vessels as phantoms
from gpucad.vessels.findings.grading import narrowing
from gpucad.vessels.lumen.voxelise import FULL, rasterise
from gpucad.vessels.tree import Tree

GRADES = (30, 85)


def _stenosis(point: np.ndarray, percent: float, length_mm: float) -> Mark:
    """The grade travels in `origin`, so that validation can pick the severe ones."""
    return Mark(tuple(point.tolist()), "stenosis", origin=f"{percent:.1f}", extent_mm=length_mm)


def _clear_of(marks: list[Mark], point: np.ndarray, extent_mm: float) -> bool:
    return all(norm(point - mark.point_mm) > (extent_mm + (mark.extent_mm or 0)) / 2 + 8 for mark in marks)


def narrow(mesh: Mesh, tree: Tree, marks: list[Mark], count: int, rng: np.random.Generator) -> Mesh:
    """Draw the wall in towards the centreline at up to `count` sites in vessels at least 2 mm wide. Adds to `marks`."""
    lines, sections, vertices = tree.lines, tree.sections, mesh.vertices.copy()
    foot = KDTree(lines.points).query(vertices)[1]
    for row in rng.permutation(np.flatnonzero(sections.reliable & (sections.diameter >= 2)))[:300]:
        length = float(np.clip(sections.diameter[row] * np.exp(rng.uniform(0.2, 1.7)), 3.5, 22))
        span = (lines.branch == lines.branch[row]) & (np.abs(lines.s - lines.s[row]) < length / 2 + 1)
        if count == 0 or not sections.reliable[span].all() or not _clear_of(marks, lines.points[row], length):
            continue
        mine = np.flatnonzero(span[foot])
        away, tangent = vertices[mine] - lines.points[foot[mine]], lines.tangents[foot[mine]]
        along = np.sum(away * tangent, axis=1)
        percent, side = rng.uniform(*GRADES), unit(rng.normal(size=2) @ across(lines.tangents[row]))
        lost = (
            percent / 100 * narrowing(lines.s[foot[mine]] + along - lines.s[row], length, rng.choice([0, 0, 0.2, 0.4]))
        )
        offset = rng.choice([0, 0.5, 0.9]) * sections.min_diameter[row] / 2 * side
        vertices[mine] -= lost[:, None] * (away - along[:, None] * tangent - offset)
        marks.append(_stenosis(lines.points[row] + percent / 100 * offset, percent, length))
        count -= 1
    return replace(mesh, vertices=vertices)


def add_sacs(share: Scan, tree: Tree, marks: list[Mark], count: int, rng: np.random.Generator) -> None:
    """Grow ellipsoids from the wall, mostly at junctions, where there is room. Changes `share` and `marks`."""
    lines = tree.lines
    wide, junction = lines.radius > 0.8, np.zeros(len(lines.radius), bool)
    junction[lines.ends[lines.degree > 2]] = True
    sites = np.flatnonzero(wide)
    for row in rng.choice(sites, 80, p=(weight := 1 + 60.0 * junction[sites]) / weight.sum()) if len(sites) else ():
        size = max(np.exp(rng.uniform(np.log(2.8), np.log(11))), 1.9 * lines.radius[row])
        outward = unit(rng.normal(size=2) @ across(lines.tangents[row]))
        centre = lines.points[row] + (lines.radius[row] + rng.uniform(0.15, 0.42) * size) * outward
        crowded = (norm(lines.points - centre) - lines.radius < size / 2 + 0.5) & (
            norm(lines.points - lines.points[row]) > 0.5 * size + 1
        )
        if count == 0 or crowded.any() or not _clear_of(marks, centre, size) or tree.image.room(centre) < size / 2:
            continue
        middle, reach = (
            transform(np.linalg.inv(share.affine), centre).astype(int),
            np.ceil(0.8 * size / share.spacing_mm).astype(int) + 1,
        )
        low, high = (middle - reach).clip(0), (middle + reach + 1).clip(max=share.voxels.shape)
        away = transform(share.affine, np.moveaxis(np.indices(high - low), 0, -1) + low) - centre
        radii = size / 2 * np.exp(rng.normal(0, 0.1, 3) + np.array([0.08, 0, 0]))
        depth = (1 - norm(away @ np.vstack([outward, across(outward)]).T / radii)) * radii.mean()
        box = share.voxels[tuple(map(slice, low, high))]
        np.maximum(box, (FULL * (0.5 + depth / share.spacing_mm.mean()).clip(0, 1)).astype(np.int16), out=box)
        marks.append(Mark(tuple(centre.tolist()), "aneurysm", origin="inserted", extent_mm=float(size)))
        count -= 1


def _imaged(share: Scan, kind: str, rng: np.random.Generator) -> Scan:
    if kind == "mask":
        return replace(share, voxels=(share.voxels >= 0.5).astype(np.uint8))
    return phantoms.angiogram(share, rng, blur=rng.uniform(0.5, 0.9), noise=rng.uniform(0.01, 0.06))


def variants(
    mesh: Mesh, tree: Tree, known: list[Mark], rng: np.random.Generator
) -> Iterator[tuple[str, Scan, list[Mark]]]:
    """The kind, the raster and the marks of diseased copies of a real tree."""
    for kind in ("surface", "surface", "volume", "mask"):
        marks = list(known)
        size = rng.uniform(0.4, 0.55)
        narrowed = narrow(mesh, tree, marks, 0 if kind == "mask" and rng.random() < 0.3 else 7, rng)
        scan = rasterise(narrowed, "mm", None if kind == "surface" else (size, size, size * rng.uniform(1, 1.4)))
        add_sacs(scan, tree, marks, 3, rng)
        yield (
            kind,
            scan if kind == "surface" else _imaged(replace(scan, voxels=scan.voxels / np.float32(FULL)), kind, rng),
            marks,
        )


def phantom(rng: np.random.Generator, state: str) -> tuple[str, Scan, list[Mark]]:
    """A tube or a tree that tapers and bends, 2 to 8 mm wide, and `healthy`, `touching` another, or diseased."""
    diameter = np.exp(rng.uniform(np.log(2), np.log(8)))
    if rng.random() < 0.45 or state == "touching":
        length = rng.uniform(45, 55) + 5 * diameter
        tubes = [phantoms.curved(length, diameter, diameter * rng.uniform(0.6, 1), rng.uniform(10 + 2 * diameter, 70))]
    else:
        diameter = max(diameter, 3)
        tubes = phantoms.branching(
            rng, diameter, rng.uniform(2, 3.2), int(rng.integers(1, 3)), rng.uniform(0, 0.15), rng.uniform(4, 7)
        )
    if state == "touching":  # A second vessel that crosses it, or runs beside it.
        first = phantoms.curved(50, diameter, bend_mm=rng.uniform(25, 90), pitch=0)
        turn = Rotation.from_euler("z", rng.choice([0, 0, rng.uniform(0, 180)]), degrees=True).as_matrix()
        second = replace(first, radius=first.radius * rng.uniform(0.6, 1)).turned(turn)
        apart = (first.radius[0] + second.radius[0]) * rng.uniform(0.82, 1.08)
        tubes = [first, replace(second, points=second.points + np.array([0, 0, apart]))]
    if rng.random() < 0.3:
        tubes = [replace(tube, flat_ends=(False, False)) for tube in tubes]
    tubes, marks, sacs = phantoms.oblique(tubes, rng), [], []
    for i, tube in enumerate([] if state in ("healthy", "touching") else list(tubes)):
        width, chance, at = 2 * tube.radius.mean(), rng.random(), tube.arc[-1] * rng.uniform(0.42, 0.58)
        length = min(max(width * np.exp(rng.uniform(0, 1.7)), 3.5), 0.55 * tube.arc[-1], 25)
        if chance < 0.55 and width >= 2:
            percent = rng.uniform(GRADES[0] - 3, GRADES[1])
            tubes[i] = phantoms.narrowed(
                tube, at, percent, length, rng.choice([0, 0.5, 1]), rng.choice([0, 0, 0.2, 0.5])
            )
            marks.append(_stenosis(tubes[i].points[np.searchsorted(tube.arc, at)], percent, length))
        elif chance < 0.63 and width >= 2:
            growth = rng.uniform(65, 150)
            tubes[i] = phantoms.narrowed(tube, at, -growth, min(width * rng.uniform(2.5, 5), 0.7 * tube.arc[-1]))
            marks.append(
                Mark(
                    tuple(tube.at(at).tolist()),
                    "aneurysm",
                    origin="inserted",
                    extent_mm=float(width * (1 + growth / 100)),
                )
            )
        elif 0.63 <= chance < 0.85 and width >= 1.8:
            size, heading = max(width * rng.uniform(0.9, 2.4), 2.8), unit(tube.points[-1] - tube.points[-20])
            at_apex = 2 * i + 1 < len(tubes) and rng.random() < 0.6
            foot, outward = (
                (tube.points[-1], heading)
                if at_apex
                else (tube.at(at), unit(rng.normal(size=2) @ across(unit(tube.at(at + 1) - tube.at(at)))))
            )
            centre = foot + (width / 2 + rng.uniform(0.2, 0.45) * size) * outward
            sacs.append(phantoms.ball(centre, size))
            marks.append(Mark(tuple(centre.tolist()), "aneurysm", origin="inserted", extent_mm=float(size)))
    spacing = (0.8, 0.5, 0.5) if diameter > 3 and rng.random() < 0.45 else (max(0.3, diameter / 13),) * 3
    kind = "mask" if rng.random() < 0.2 else "volume"
    return kind, _imaged(phantoms.lumen_share([*tubes, *sacs], spacing, margin_mm=2.5), kind, rng), marks
