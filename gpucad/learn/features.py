"""A table of named features.

A feature keeps its name and its meaning for good, since users' models ask for it by name. A better one gets a new name.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpucad.errors import RefusedError
from gpucad.learn.store import Stored

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    values: np.ndarray  # float32 [rows, features]

    @classmethod
    def of(cls, columns: Columns) -> "Features":
        return cls(tuple(columns), np.stack(list(columns.values()), axis=1).astype(np.float32))

    @classmethod
    def from_stored(cls, stored: Stored) -> "Features":
        return cls(tuple(stored["names"]), stored["values"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    def select(self, names: Sequence[str]) -> np.ndarray:
        if unknown := [name for name in names if name not in self.names]:
            raise RefusedError(f"the model needs features of a later release ({unknown[0]}). Upgrade gpucad.")
        return self.values[:, [self.names.index(name) for name in names]]
