"""Background that lies within the lumen: pinholes in a mask, and the hollows that slow flow leaves in a sac."""

from dataclasses import replace

import numpy as np

from gpucad.backends.tables import run_voxels
from gpucad.graphs import components
from gpucad.vessels.lumen.hollows import hollows
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.lumen.sparse import Voxels, gaps


def closed_voids(lumen: Voxels) -> np.ndarray:
    """The flat indices of background that has no way out through faces."""
    _, rows, row = lumen.shape
    start, stop, is_inner = gaps(lumen.index, row)
    inner, outside = np.flatnonzero(is_inner), len(start)
    if not len(inner):
        return inner
    y = start[inner] // row % rows
    leaky = [np.flatnonzero(~is_inner), inner[(y == 0) | (y == rows - 1)]]
    mine, theirs = [], []
    for shift in (row, -row, rows * row, -rows * row):
        low, high = start[inner] + shift, stop[inner] + shift
        leaky.append(inner[(low < lumen.index[0]) | (high > lumen.index[-1] + 1)])
        first, end = np.searchsorted(stop, low, "right"), np.searchsorted(start, high)
        mine.append(np.repeat(inner, end - first))
        theirs.append(run_voxels(first, end))
    out = np.concatenate(leaky)
    space = components(
        outside + 1, np.concatenate([*mine, out]), np.concatenate([*theirs, np.full(len(out), outside)])
    )[1]
    closed = np.flatnonzero(space[:-1] != space[-1])
    return run_voxels(start[closed], stop[closed])


def filled(image: Image, lumen: Voxels) -> tuple[Image, Voxels]:
    """With voids and hollows counted as lumen, and shown as bright as it."""
    whole = lumen.plus(hollows(lumen, image.spacing_mm))
    whole = whole.plus(closed_voids(whole))
    if len(whole) == len(lumen):
        return image, lumen
    added = np.flatnonzero(lumen.find(whole.index) == len(lumen))
    # Their blurred rim would stop a ray too.
    with_rim = np.unique(np.append(whole.neighbours[:, added], added))
    index = whole.index[with_rim[with_rim < len(whole)]]
    values = image.values  # They are our own, whatever the input was.
    values.ravel()[index] = np.maximum(values.ravel().take(index), image.levels.lumen)
    return replace(image, values=values), whole
