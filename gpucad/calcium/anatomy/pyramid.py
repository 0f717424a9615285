"""The scan at 2, 4, 8 and 16 mm, where the anatomy is found."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.filters import block_means
from gpucad.backends.rows import in_chunks
from gpucad.backends.tables import Array, Lattice
from gpucad.calcium.volume.search_box import ORIGIN
from gpucad.calcium.volume.slabs import Slabs
from gpucad.geometry import block_factors
from gpucad.scan import AIR_HU, spacing_of

CELLS_MM = (2, 4, 8, 16)
MAX_HU = 1022
"""Anything denser is simply bone."""
UNSEEN = MAX_HU + 1
"""The value of every place outside the scan."""
EVERY_HU = np.roll(np.arange(AIR_HU, UNSEEN + 1), AIR_HU)
"""The values that a level can hold. A table made from these is indexed by HU, with negative ones from its end."""
TISSUES = np.stack([(-150 - EVERY_HU) / 600, (20 - EVERY_HU) / 100, (EVERY_HU - 100) / 300], axis=1)
TISSUES = TISSUES.clip(0, 1).astype(np.float32)
"""By HU: how much a cell looks like lung, like fat or lung, and like bone."""

MIRROR = np.array([-1, 1, 1, 1])


class Level:
    """One scale, on the backend, inside a frame of UNSEEN cells. `phase` is as `Slabs.phase`, in its own cells."""

    def __init__(self, hu: Array, to_index: np.ndarray, phase: np.ndarray, backend: Backend) -> None:
        framed = backend.xp.full([side + 2 for side in hu.shape], UNSEEN, np.int16)
        self.hu, self.to_index, self.phase, self.backend = framed[1:-1, 1:-1, 1:-1], to_index, phase, backend
        backend.xp.minimum(hu, np.int16(MAX_HU), out=self.hu)
        self.lattice = Lattice(framed, backend.upload(to_index[:3]), (-1, -1, -1))

    @classmethod
    def placed(cls, hu: Array, affine: np.ndarray, backend: Backend) -> "Level":
        return cls(hu, np.linalg.inv(affine), np.zeros(3, int), backend)

    @classmethod
    def of_blocks(cls, finer: "Level | Slabs", factors: list[int], backend: Backend) -> "Level":
        """Each cell is the mean of `factors` of the finer one's, counted from the patient's origin."""
        skipped = np.minimum(-finer.phase % factors, np.subtract(finer.hu.shape, factors))
        slices = finer.hu[tuple(slice(first, None) for first in skipped.tolist())]
        to_index = finer.to_index / [[n] for n in (*factors, 1)]
        to_index[:3, 3] -= (skipped + (np.array(factors) - 1) / 2) / factors
        if factors[0] == 1:  # Slices are then independent, and can be shared out.
            hu = in_chunks(
                lambda some: block_means(some, factors, backend), slices, slices.size // len(slices), backend
            )
        else:
            hu = block_means(slices, factors, backend)
        return cls(hu, to_index, (finer.phase + skipped) // factors, backend)

    def mirrored(self) -> "Level":
        """The same cells, with left and right exchanged."""
        other = copy(self)
        other.to_index = self.to_index * MIRROR
        other.lattice = self.lattice._replace(to_index=self.backend.upload(other.to_index[:3]))
        return other

    @property
    def spacing_mm(self) -> np.ndarray:
        return spacing_of(self.affine)

    @property
    def affine(self) -> np.ndarray:
        return np.linalg.inv(self.to_index)

    def around(self, anchors: Array, offsets: Array) -> Array:
        """The nearest cell's HU at each of [..., 3] anchors plus each of [n, 3] or [..., n, 3] offsets."""
        return self.backend.sample(self.lattice, anchors, offsets)

    def at(self, points: Array) -> np.ndarray:
        """The nearest cell's HU at each of [..., 3] points, on the host."""
        backend = self.backend
        return backend.to_host(self.around(backend.upload(points), backend.constant(ORIGIN)))[..., 0]


@dataclass(frozen=True)
class Pyramid:
    levels: dict[int, Level]
    backend: Backend

    @classmethod
    def above(cls, finest: Level) -> "Pyramid":
        levels = [finest]
        for cell_mm in CELLS_MM[1:]:
            factors = block_factors(levels[-1].spacing_mm, levels[-1].hu.shape, cell_mm)
            levels.append(Level.of_blocks(levels[-1], factors, finest.backend))
        return cls(dict(zip(CELLS_MM, levels, strict=True)), finest.backend)

    @classmethod
    def of(cls, slabs: Slabs, backend: Backend) -> "Pyramid":
        """The finest level keeps every slab, since they are already over 2 mm apart."""
        factors = [1, *block_factors(slabs.spacing_mm, slabs.hu.shape, CELLS_MM[0])[1:]]
        return cls.above(Level.of_blocks(slabs, factors, backend))

    def mirrored(self) -> "Pyramid":
        return Pyramid({cell_mm: level.mirrored() for cell_mm, level in self.levels.items()}, self.backend)

    @property
    def finest(self) -> Level:
        return self.levels[CELLS_MM[0]]

    def share_seen(self, points: Array) -> np.ndarray:
        """Of [n, ..., 3] points, along their first axis."""
        return (self.finest.at(points) != UNSEEN).sum(axis=0) / len(points)
