"""Work on the rows of tables, written once on `xp`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends.base import Backend
from gpucad.backends.tables import Array


def joined(chunks: list[Array], backend: Backend) -> Array:
    return chunks[0] if len(chunks) == 1 else backend.xp.concatenate(chunks)


def in_chunks(function: Callable[[Array], Array], rows: Array, row_bytes: int, backend: Backend) -> Array:
    """`function(rows)`, for a function that treats each row alone and needs `row_bytes` of memory for it."""
    return joined(backend.map(lambda chunk: function(rows[chunk]), backend.chunks(len(rows), row_bytes)), backend)


@dataclass(frozen=True)
class Groups:
    """Rows grouped by a key, with the groups numbered in order of it."""

    of_row: Array
    example: Array
    """One row of each group."""

    @classmethod
    def by(cls, key: Array, backend: Backend) -> "Groups":
        """As `unique` would, in two thirds of the operations that CuPy's takes."""
        xp, order = backend.xp, key.argsort()
        ordered, is_first = key.take(order), xp.zeros(len(key), np.int64)
        xp.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
        rank, of_row = is_first.cumsum(), xp.empty(len(key), np.int64)
        example = xp.empty(int(rank[-1]) + 1 if len(key) else 0, np.int64)
        of_row[order], example[rank] = rank, order
        return cls(of_row, example)

    def __len__(self) -> int:
        return len(self.example)


def _or_self(xp: Any, neighbour: Array, own: Array, outside: int) -> Array:
    return xp.where(neighbour == outside, own, neighbour)


def neighbours_or_self(index: Array, shape: tuple[int, ...], backend: Backend) -> tuple[Array, Array]:
    """int32 [n] and [26, n]: each voxel's place in the list, and its neighbours', with itself for any that it lacks."""
    own = backend.xp.arange(len(index), dtype=np.int32)
    return own, backend.elementwise(_or_self, backend.neighbours(index, shape)[:, :-1], own, len(index))
