"""Work on a list of voxels. Vessels fill about 1% of a volume, so nothing here touches the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucad.backends import HOST
from gpucad.backends.tables import AXES


def distinct(index: np.ndarray) -> np.ndarray:
    """As `np.unique` of flat indices. That hashes, which is far slower on a whole lumen."""
    index = np.sort(index)
    return index[np.diff(index, prepend=-1) != 0]


def gaps(index: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start and stop of each stretch of background between rising indices, and whether it stays within one row."""
    last = np.flatnonzero(np.diff(index) > 1)
    start, stop = index[last] + 1, index[last + 1]
    return start, stop, (start - 1) // row == stop // row


@dataclass(frozen=True, eq=False)
class Voxels:
    index: np.ndarray  # rising, flat
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """int32 [26, n + 1]: each voxel's neighbours by their place in the list.

        `n` stands for any voxel outside it.
        """
        return HOST.neighbours(self.index, self.shape)

    def where(self, kept: np.ndarray) -> "Voxels":
        """A part of the list, which inherits its neighbours."""
        part, rows = Voxels(self.index[kept], self.shape), np.flatnonzero(np.append(kept, True))
        if "neighbours" in vars(self):
            renumber = np.full(len(self) + 1, len(part), np.int32)
            renumber[rows] = np.arange(len(rows))
            vars(part)["neighbours"] = renumber.take(self.neighbours.take(rows, axis=1))
        return part

    def find(self, index: np.ndarray) -> np.ndarray:
        """The place in the list of each flat index, or `n`."""
        place = np.searchsorted(self.index, index)
        return np.where(self.index.take(place, mode="clip") == index, place, len(self))

    def plus(self, index: np.ndarray) -> "Voxels":
        """With some rising flat indices that are not in the list."""
        if not len(index):
            return self
        return Voxels(np.insert(self.index, np.searchsorted(self.index, index), index), self.shape)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The largest of each voxel's value and its neighbours', along each axis in turn."""
        values = np.append(values, values.min())
        for row in AXES:
            values = np.maximum(
                values, np.maximum(values.take(self.neighbours[row]), values.take(self.neighbours[row + 13]))
            )
        return values[:-1]

    def depths(self, spacing_mm: np.ndarray) -> np.ndarray:
        """The exact Euclidean distance from each voxel to the nearest one outside the list, one axis at a time."""
        count, own = len(self), np.arange(len(self))
        ahead, behind = self.neighbours[0, :count], self.neighbours[13, :count]
        first = np.maximum.accumulate(np.where(behind == count, own, 0))
        last = np.minimum.accumulate(np.where(ahead == count, own, count)[::-1])[::-1]
        squared = np.append(((np.minimum(own - first, last - own) + 1) * spacing_mm[2]) ** 2, 0).astype(np.float32)
        for axis in (1, 0):
            best, active, reach = squared.copy(), own, 1
            ahead, behind = self.neighbours[AXES[axis]], self.neighbours[AXES[axis] + 13]
            up, down = ahead[:count], behind[:count]
            while len(active):
                nearest = np.minimum(squared.take(up), squared.take(down)) + np.float32((reach * spacing_mm[axis]) ** 2)
                best[active] = nearest = np.minimum(best.take(active), nearest)
                reach += 1
                going = np.flatnonzero(nearest > np.float32((reach * spacing_mm[axis]) ** 2))
                active, up, down = active.take(going), ahead.take(up.take(going)), behind.take(down.take(going))
            squared = best
        return np.sqrt(squared[:count])
