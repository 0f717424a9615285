"""A smooth, whole tree as users' scans and masks show it: swollen, rough, fading, cut and speckled."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from gpucad import Scan
from gpucad.geometry import across, norm, unit
from gpucad.io.marks import Mark
from gpucad.scan import regrid, transform
from gpucad.vessels.tree import Tree
from training.lesions import add_ball


def _noise(cells: np.ndarray, spacing_mm: np.ndarray, grain_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random field of unit spread, at [3, n] cells. It repeats every 32 grains."""
    places = cells * (spacing_mm / grain_mm)[:, None]
    return np.asarray(ndimage.map_coordinates(rng.normal(size=(32,) * 3), places, order=1, mode="grid-wrap") / 0.55)


def _clear_sites(tree: Tree, marks: list[Mark], weight: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    rows = rng.choice(len(weight), count, p=weight / weight.sum())
    for mark in marks:
        rows = rows[norm(tree.lines.points[rows] - mark.point_mm) > (mark.extent_mm or 0) / 2 + 9]
    return rows


def add_clutter(share: Scan, tree: Tree, marks: list[Mark], rng: np.random.Generator) -> None:
    """What a segmentation mistakes for vessel, and loses of it: specks, slivers, veins alongside, and breaks."""
    lines = tree.lines
    for row in _clear_sites(tree, marks, lines.radius, 24, rng):
        axes, kind = np.vstack([lines.tangents[row], across(lines.tangents[row])]), rng.random()
        side, radius = unit(rng.normal(size=2) @ axes[1:]), lines.radius[row]
        if kind < 0.3:  # A loose speck.
            sizes = np.exp(rng.normal([0.7, 0.2, 0], 0.35))
            add_ball(
                share, lines.points[row] + side * (radius + sizes.max() + rng.uniform(1.5, 5)), axes * sizes[:, None]
            )
        elif kind < 0.4:  # A sliver of bone or vein, on a thread.
            sizes, apart = rng.permutation(rng.uniform([4, 0.7, 0.5], [7, 1.5, 0.9])), rng.uniform(1, 3)
            add_ball(share, lines.points[row] + side * (radius + apart + sizes.min()), axes * sizes[:, None])
            thread = np.vstack([side * (apart + sizes.min()), rng.uniform(0.3, 0.5) * across(side)])
            add_ball(share, lines.points[row] + side * (radius + apart), thread)
        elif kind < 0.7:  # A vessel that runs alongside or crosses.
            own, heading = (
                max(radius * rng.uniform(0.4, 1), 0.6),
                unit(axes[0] + rng.normal() * 0.6 * np.cross(side, axes[0])),
            )
            middle = lines.points[row] + side * (radius + own) * rng.uniform(0.8, 1.15)
            add_ball(share, middle, np.vstack([heading * rng.uniform(12, 20), own * across(heading)]))
        else:  # A break, which leaves a stump.
            add_ball(
                share,
                lines.points[row],
                axes * (np.array([rng.uniform(1, 3), 1, 1]) * (radius + 0.6))[:, None],
                is_hollow=True,
            )


def doubled(share: Scan, marks: list[Mark]) -> tuple[Scan, list[Mark]]:
    """Laid over its own mirror image, which gives the crossings of a far denser tree. Lesions become doubtful."""
    places = transform(np.linalg.inv(share.affine), np.reshape([mark.point_mm for mark in marks], (-1, 3)))
    places[:, 0] = len(share.voxels) - 1 - places[:, 0]
    mirrored = [
        replace(m, point_mm=tuple(point)) for m, point in zip(marks, transform(share.affine, places), strict=True)
    ]
    both = Scan(np.maximum(share.voxels, share.voxels[::-1]), share.affine)
    return both, [replace(mark, certain=False) for mark in (*marks, *mirrored)]


def segmented(share: Scan, marks: list[Mark], rng: np.random.Generator) -> tuple[Scan, list[Mark]]:
    """A mask by a threshold that wanders, on a blurred copy. A low one swells vessels until neighbours fuse.

    A lesion that the swelling may have swallowed becomes doubtful.
    """
    blur_mm, level = rng.uniform(0.3, 0.75), np.exp(rng.uniform(np.log(0.09), np.log(0.5)))
    swelling_mm = -blur_mm * special.ndtri(level)
    blurred = ndimage.gaussian_filter(share.voxels, blur_mm / share.spacing_mm, truncate=2.5)
    index = np.flatnonzero(blurred > 0.03)
    cells = np.array(np.unravel_index(index, blurred.shape))
    wander = sum(
        rng.uniform(0.03, most) * _noise(cells, share.spacing_mm, mm, rng)
        for mm, most in ((1, 0.22), (3, 0.18), (9, 0.2))
    )
    mask = np.zeros(blurred.shape, np.uint8)
    mask.ravel()[index] = blurred.ravel()[index] > (level * np.exp(wander)).clip(0.04, 0.8)
    is_plain = [swelling_mm < (0.25 if m.label == "stenosis" else ((m.extent_mm or 0) - 2.5) / 5) for m in marks]
    return Scan(mask, share.affine), [
        replace(m, certain=m.certain and ok) for m, ok in zip(marks, is_plain, strict=True)
    ]


def cut(scan: Scan, marks: list[Mark], rng: np.random.Generator) -> tuple[Scan, list[Mark]]:
    """Within a smaller field of view and behind two planes, with the marks that are still in view.

    Those near a cut become doubtful, since a part of their lesion may be gone.
    """
    voxels, points = scan.voxels.copy(), np.reshape([mark.point_mm for mark in marks], (-1, 3))
    index = np.flatnonzero(voxels)
    cells, places = (
        np.stack(np.unravel_index(index, voxels.shape), axis=1),
        transform(np.linalg.inv(scan.affine), points),
    )
    low, high = (
        np.diag(np.percentile(cells, shares, axis=0)).astype(int)
        for shares in (rng.uniform(-8, 15, 3).clip(0), rng.uniform(85, 108, 3).clip(max=100))
    )
    room = (np.minimum(places - low, high - places) * scan.spacing_mm).min(axis=1)
    for normal in unit(rng.normal(size=(2, 3))) * scan.spacing_mm:
        offset = np.percentile(cells @ normal, rng.uniform(85, 97))
        voxels.ravel()[index[cells @ normal > offset]] = 0
        room = np.minimum(room, offset - places @ normal)
    kept = [
        replace(
            mark, certain=mark.certain and apart > (mark.extent_mm or 0) / 2 + (8 if mark.label == "stenosis" else 2)
        )
        for mark, apart in zip(marks, room, strict=True)
        if apart > -(mark.extent_mm or 0) / 2
    ]
    return Scan(voxels[tuple(map(slice, low, high + 1))], regrid(scan.affine, low)), kept
