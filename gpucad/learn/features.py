"""A table of named features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpucad.errors import RefusedError
from gpucad.learn.store import Tree

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    values: np.ndarray  # float32 [rows, features]

    @classmethod
    def of(cls, columns: Columns) -> "Features":
        return cls(tuple(columns), np.stack(list(columns.values()), axis=1).astype(np.float32))

    @classmethod
    def from_tree(cls, tree: Tree) -> "Features":
        return cls(tuple(tree["names"]), tree["values"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    def select(self, names: Sequence[str], model: str = "the model") -> np.ndarray:
        if unknown := [name for name in names if name not in self.names]:
            raise RefusedError(f"{model}: it needs features that this release lacks ({unknown[0]}). Train it again.")
        return self.values[:, [self.names.index(name) for name in names]]
