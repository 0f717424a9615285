"""Model files: groups of plain arrays and attributes in HDF5. Never a pickle.

Names in a file are written out by the code that stores them, so that renaming a class or a field changes no file.
"""

import hashlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from gpucad.errors import RefusedError, check_version, naming

T = TypeVar("T")
MAX_BYTES = 1 << 30
Stored = dict[str, Any]
"""A group. Its values are arrays, further groups, or anything else that JSON can hold."""


def _put(group: h5py.Group, content: Stored) -> None:
    for key, value in content.items():
        if isinstance(value, np.ndarray):
            group.create_dataset(key, data=value, track_times=False, fletcher32=value.size > 0)
        elif isinstance(value, dict):
            _put(group.create_group(key), value)
        else:
            group.attrs[key] = json.dumps(value)


def _get(group: h5py.Group) -> Stored:
    content = {key: json.loads(value) for key, value in group.attrs.items()}
    return content | {key: _get(item) if isinstance(item, h5py.Group) else item[()] for key, item in group.items()}


@dataclass(frozen=True)
class Format:
    """A kind of file. Its version counts from 1, and rises by adding a step to `upgrades`."""

    kind: str
    upgrades: tuple[Callable[[Stored], Stored], ...] = ()
    """The first turns version 1 into version 2, and so on. A file is upgraded in memory, and never rewritten."""

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1

    def to_bytes(self, content: Stored) -> bytes:
        out = io.BytesIO()
        with h5py.File(out, "w") as file:
            _put(file, {"kind": self.kind, "format_version": self.version, **content})
        return out.getvalue()

    def is_of(self, path: Path) -> bool:
        """Whether a file is of this kind, in any version."""
        try:
            return self._open(path)[0].get("kind") == self.kind
        except RefusedError:
            return False

    def read(self, path: Path, build: Callable[[Stored, str], T]) -> T:
        """`build` gets the file's content in the current version, and its SHA-256."""
        with naming(path):
            content, sha256 = self._open(path)
            if content.get("kind") != self.kind:
                raise RefusedError(f"it is not a gpucad {self.kind}. Give one made by the matching `train` command.")
            version = check_version(content.get("format_version"), self.version)
            try:
                for upgrade in self.upgrades[version - 1 :]:
                    content = upgrade(content)
                return build(content, sha256)
            except (KeyError, TypeError) as error:
                raise RefusedError(f"the {self.kind} is incomplete ({error!r}). Copy or train it again.") from None

    def _open(self, path: Path) -> tuple[Stored, str]:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise RefusedError(f"it is past the limit of {MAX_BYTES >> 30} GiB for a model. Check the path.")
            raw = path.read_bytes()
            with h5py.File(io.BytesIO(raw), "r") as file:
                return _get(file), hashlib.sha256(raw).hexdigest()
        except FileNotFoundError:
            raise RefusedError("there is no such model file. Check the path.") from None
        except RefusedError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError):
            raise RefusedError(f"it is not a gpucad {self.kind}, or is damaged. Copy or train it again.") from None
