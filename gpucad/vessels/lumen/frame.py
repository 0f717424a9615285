"""Grids that are tied to the tree itself, so that its pose, its margins and its file's order change nothing.

A lumen is full of paths of equal length, and which one a centreline takes is decided by rounding. So the same tree must
reach the skeleton as the same array with the same positions, wherever it lay.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from gpucad.backends import HOST
from gpucad.geometry import spans
from gpucad.scan import regrid, spacing_of

GRID_DIGITS = 5
"""Headers hold seven, and turning one spoils the last of them."""
FADES, FADE_LAYERS = 0.5, 3
"""A face that only touches the vessels holds under this share of what the layer so far in holds."""
MARGIN, MIN_SIDE = 6, 64
"""Voxels of background beyond such a face, and more in a thin volume, so that the coarsest seeds have room."""
BRIGHT, MIN_CORE_VOXELS, MAX_BRIGHT_IN_CORE = (0.5, 0.3), 50_000, 0.2
"""Shares of the range of values, tried in turn until the box round what is brighter has enough background in it."""
TILE = 32
"""Voxels a side. A volume is reordered several times faster in pieces that fit the cache."""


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


def _own_axes(cells: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the axes, from the coarsest and then the shortest, and the direction of each."""
    offsets, spacing = cells - cells.mean(axis=0), spacing_of(affine)
    order = np.lexsort((np.sum(offsets * offsets, axis=0), -np.round(spacing / spacing.max(), GRID_DIGITS - 2)))
    return order, _leaning(offsets)


def own_box(index: np.ndarray, shape: tuple[int, ...], affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some voxels as a mask of the box round them, and its affine. Their shape sets the axes' order and direction."""
    cells = np.array(np.unravel_index(index, shape)).T
    cells -= (first := cells.min(axis=0))
    (order, step), last = _own_axes(cells, affine), cells.max(axis=0)
    box = np.zeros(last[order] + 1, bool)
    box[tuple(np.where(step < 0, last - cells, cells).T[order])] = True
    return box, regrid(affine, first + last * (step < 0), step)[:, [*order, 3]]


class OwnVolume(NamedTuple):
    values: np.ndarray
    affine: np.ndarray
    core: tuple[slice, ...]
    """The box round the brightest voxels. Samples and coarser grids start from it, since no margin moves it."""


def _plain_layers(layers: np.ndarray) -> int:
    """How many layers of one value come first."""
    return next((i for i, layer in enumerate(layers[:-FADE_LAYERS]) if np.any(layer != layers[0, 0, 0])), 0)


def _blank_beyond(layers: np.ndarray) -> int | None:
    """The value past the first layer, if the image fades there into a background of one value."""
    blank = np.median(layers[0])
    first, inner = (np.abs(layer - blank).sum() for layer in (layers[0], layers[:FADE_LAYERS][-1]))
    return int(blank) if first < FADES * inner and np.mean(layers[0] == blank) > 0.5 else None


def _trimmed(values: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without its margins of one value."""
    for axis in range(3):
        layers = np.moveaxis(values, axis, 0)
        layers = layers[(before := _plain_layers(layers)) :]
        values = np.moveaxis(layers[: len(layers) - _plain_layers(layers[::-1])], 0, axis)
        affine = regrid(affine, before * np.eye(3)[axis])
    return values, affine


def _brightest(values: np.ndarray) -> np.ndarray:
    """[n, 3]: the places of the voxels that give a volume its axes. With too few, its corners."""
    low, high = int(values.min()), int(values.max())
    for share in BRIGHT:
        cells = np.stack(np.unravel_index(np.flatnonzero(values > int(low + share * (high - low))), values.shape))
        if np.prod(np.ptp(cells, axis=1) + 1) >= max(MIN_CORE_VOXELS, cells.shape[1] / MAX_BRIGHT_IN_CORE):
            return cells.T
    return np.array(list(product(*((0, side - 1) for side in values.shape))))


def _with_margins(view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A contiguous volume with a margin beyond each face at which it fades, and the index at which the view lies."""
    blanks = [[_blank_beyond(np.moveaxis(view, axis, 0)[::way]) for way in (1, -1)] for axis in range(3)]
    widths = np.maximum(MARGIN, (MIN_SIDE - np.array(view.shape)) // 2)
    margins = np.array([[blank is not None for blank in pair] for pair in blanks]) * widths[:, None]
    if view.flags.c_contiguous and not margins.any():
        return view, margins[:, 0]
    blank = next((blank for pair in blanks for blank in pair if blank is not None), 0)
    whole = np.full(view.shape + margins.sum(axis=1), blank, view.dtype)
    inner = whole[tuple(map(slice, margins[:, 0], margins[:, 0] + view.shape))]

    def copy(slices: slice) -> None:
        for rows in spans(view.shape[1], TILE):
            inner[slices, rows] = view[slices, rows]

    HOST.map(copy, spans(len(view), TILE))
    return whole, margins[:, 0]


def own_volume(values: np.ndarray, affine: np.ndarray) -> OwnVolume:
    """With margins of our own, and with the order and direction of its axes set by its brightest voxels."""
    values, affine = _trimmed(values, affine)
    cells, last = _brightest(values), np.array(values.shape) - 1
    order, step = _own_axes(cells, affine)
    values, first = _with_margins(values[tuple(slice(None, None, way) for way in step.tolist())].transpose(order))
    ends = np.array([cells.min(axis=0), cells.max(axis=0)])
    low, high = np.where(step < 0, last - ends[::-1], ends)[:, order] + first
    affine = regrid(regrid(affine, last * (step < 0), step)[:, [*order, 3]], -first)
    return OwnVolume(values, affine, tuple(map(slice, low.tolist(), (high + 1).tolist())))


def grid_frame(affine: np.ndarray) -> np.ndarray:
    """The affine of the same grid, moved so that it starts at the origin and its rows run along x."""
    steps = np.linalg.qr(affine[:3, 2::-1])[1]
    steps *= np.sign(np.diag(steps))[:, None]
    own = np.eye(4)
    # In single precision their multiples are exact, so that distances between voxels do not depend on the margins.
    own[:3, :3] = np.round(steps[:, ::-1], GRID_DIGITS - int(np.ceil(np.log10(steps.max())))).astype(np.float32)
    return own
