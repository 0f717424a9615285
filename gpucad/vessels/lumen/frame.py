"""Grids that are tied to the tree itself, so that its pose, its margins and its file's order change nothing.

A lumen is full of paths of equal length, and which one a centreline takes is decided by rounding. So the same tree must
reach the skeleton as the same array with the same positions, wherever it lay.
"""

import numpy as np

from gpucad.scan import regrid, spacing_of

GRID_DIGITS = 5
"""Headers hold seven, and turning one spoils the last of them."""


def _leaning(offsets: np.ndarray) -> np.ndarray:
    """1 or -1 along each column: the side of the mean on which the points trail further."""
    return np.where(np.sum(offsets * offsets * offsets, axis=0) < 0, -1, 1)


def principal_frame(points: np.ndarray) -> np.ndarray:
    """4 x 4, from a frame whose x, y and z are the points' longest to shortest axes. It mirrors if the points do."""
    middle = points.mean(axis=0)
    offsets = points - middle
    axes = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1]
    placement = np.eye(4)
    placement[:3] = np.column_stack([axes * _leaning(offsets @ axes), middle])
    return placement


def own_box(index: np.ndarray, shape: tuple[int, ...], affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some voxels as a mask of the box round them, and its affine. Their shape sets the axes' order and direction."""
    cells = np.stack(np.unravel_index(index, shape), axis=1)
    cells -= (first := cells.min(axis=0))
    offsets, last = cells - cells.mean(axis=0), cells.max(axis=0)
    spacing = spacing_of(affine)
    order = np.lexsort((np.sum(offsets * offsets, axis=0), -np.round(spacing / spacing.max(), GRID_DIGITS - 2)))
    step = _leaning(offsets)
    box = np.zeros(last[order] + 1, bool)
    box[tuple(np.where(step < 0, last - cells, cells).T[order])] = True
    return box, regrid(affine, first + last * (step < 0), step)[:, [*order, 3]]


def grid_frame(affine: np.ndarray) -> np.ndarray:
    """The affine of the same grid, moved so that it starts at the origin and its rows run along x."""
    steps = np.linalg.qr(affine[:3, 2::-1])[1]
    steps *= np.sign(np.diag(steps))[:, None]
    own = np.eye(4)
    own[:3, :3] = np.round(steps[:, ::-1], GRID_DIGITS - int(np.ceil(np.log10(steps.max()))))
    return own
