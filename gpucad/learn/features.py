"""A table of named features.

A feature keeps its name and its meaning for good, since users' models ask for it by name. A better one gets a new name.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gpucad.backends import HOST, Backend
from gpucad.backends.tables import Array
from gpucad.errors import RefusedError
from gpucad.learn.store import Stored

Columns = dict[Any, Array]
"""float64 values by name: [rows] under one name, or [names, rows] under a tuple of them."""


_ENDS = (("less", np.min), ("more", np.max))


@lru_cache(maxsize=16)
def _flattened(keys: tuple[str | tuple[str, ...], ...]) -> tuple[str, ...]:
    return tuple(name for key in keys for name in ((key,) if isinstance(key, str) else key))


def stacked(columns: Columns, backend: Backend) -> tuple[tuple[str, ...], Array]:
    """All the names, and their values as [names, rows]."""
    blocks = [block[None] if isinstance(key, str) else block for key, block in columns.items()]
    return _flattened(tuple(columns)), backend.xp.concatenate(blocks)


def either_way(pairs: dict[str, np.ndarray]) -> Columns:
    """The lesser and the greater of each [2, rows] pair, so that their order does not matter."""
    return {f"{name}_{end}": pick(pair, axis=0) for name, pair in pairs.items() for end, pick in _ENDS}


@lru_cache(maxsize=64)
def places(names: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    if unknown := [name for name in wanted if name not in names]:
        raise RefusedError(f"the model needs features of a later release ({unknown[0]}). Upgrade gpucad.")
    return np.array([names.index(name) for name in wanted])


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    values: Array  # float32 [rows, features], on the host or on a backend

    @classmethod
    def of(cls, columns: Columns, backend: Backend = HOST) -> "Features":
        names, table = stacked(columns, backend)
        return cls(names, backend.xp.ascontiguousarray(table.T, np.float32))

    @classmethod
    def from_stored(cls, stored: Stored) -> "Features":
        return cls(tuple(stored["names"]), stored["values"])

    def to_stored(self) -> Stored:
        return {"names": self.names, "values": self.on_host}

    @cached_property
    def on_host(self) -> np.ndarray:
        return HOST.to_host(self.values)

    def __getitem__(self, name: str) -> np.ndarray:
        """One feature, on the host."""
        return self.on_host[:, self.names.index(name)]

    def select(self, names: tuple[str, ...], backend: Backend = HOST) -> Array:
        """[rows, names], on the backend."""
        return backend.upload(self.values).take(backend.constant(places(self.names, names)), axis=1)
