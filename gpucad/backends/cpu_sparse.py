"""NumPy twins of the operations on lists of voxels: kernels/neighbours.cu, the end of kernels/label.cu, and totals."""

import numpy as np

from gpucad.backends.tables import FORWARD
from gpucad.graphs import components


def neighbours(index: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """int32 [26, n + 1]: the neighbours of each of n rising flat indices, by their place in the list.

    Rows follow FORWARD and then its opposites. `n` stands for any voxel outside the list, and has only itself.
    """
    count, (_, ny, nx) = len(index), shape
    framed = index + index // nx + index // (ny * nx) * (nx + 1)  # An empty row and column keep steps from wrapping.
    padded = np.append(framed, [-1] * 3)
    table, own = np.full((26, count + 1), count, np.int32), np.arange(count, dtype=np.int32)
    place = own + 1
    for row, step in enumerate(FORWARD):
        wanted = framed + step @ [(ny + 1) * (nx + 1), nx + 1, 1]
        if step[2] == -1:  # One search serves three neighbours along x.
            place = np.searchsorted(framed, wanted).astype(np.int32)
        found = padded.take(place) == wanted
        table[row, :count] = np.where(found, place, count)
        table[row + 13, table[row, :count]] = own
        place += found
    table[:, count] = count
    return table


def roots(links: np.ndarray) -> np.ndarray:
    """int32 [n]: the lowest node that each is connected to, where node i is linked to each of `links[:, i]`.

    >>> roots(np.array([[3, 1, 1, 3]])).tolist()
    [0, 1, 1, 0]
    """
    own = np.arange(links.shape[1], dtype=np.int32)
    count, component = components(len(own), np.tile(own, len(links)), links.ravel())
    lowest = np.empty(count, np.int32)
    lowest[component[::-1]] = own[::-1]
    return lowest.take(component)


def totals(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    """float64 [groups] or [rows, groups]: the sum of [n] or [rows, n] values in each group.

    A GPU adds in any order, so only sums of whole numbers are the same to the bit.
    """
    sums = [np.bincount(group, row, groups) for row in np.atleast_2d(values)]
    return np.array(sums, np.float64).reshape(*values.shape[:-1], groups)
