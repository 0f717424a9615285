"""Model files: trees of plain arrays and attributes in HDF5. Never a pickle."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpucad.errors import RefusedError, naming

MAX_BYTES = 1 << 30
Tree = dict[str, Any]
"""Values are arrays, further trees, or anything else that JSON can hold."""


def _put(group: h5py.Group, tree: Tree) -> None:
    for key, value in tree.items():
        if isinstance(value, np.ndarray):
            group.create_dataset(key, data=value, track_times=False, fletcher32=value.size > 0)
        elif isinstance(value, dict):
            _put(group.create_group(key), value)
        else:
            group.attrs[key] = json.dumps(value)


def _get(group: h5py.Group) -> Tree:
    tree = {key: json.loads(value) for key, value in group.attrs.items()}
    return tree | {key: _get(item) if isinstance(item, h5py.Group) else item[()] for key, item in group.items()}


def tree_bytes(kind: str, version: int, tree: Tree) -> bytes:
    out = io.BytesIO()
    with h5py.File(out, "w") as file:
        _put(file, {"kind": kind, "format_version": version, **tree})
    return out.getvalue()


def read_tree(path: Path, kind: str, version: int, feature_set: int | None = None) -> tuple[Tree, str]:
    """The file's tree and SHA-256. A file of another kind, version or feature set is refused."""
    with naming(path):
        try:
            if path.stat().st_size > MAX_BYTES:
                raise RefusedError(f"it is past the limit of {MAX_BYTES >> 30} GiB for a model. Check the path.")
            content = path.read_bytes()
            with h5py.File(io.BytesIO(content), "r") as file:
                tree = _get(file)
        except FileNotFoundError:
            raise RefusedError("there is no such model file. Check the path.") from None
        except RefusedError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError):
            raise RefusedError(f"it is not a gpucad {kind}, or is damaged. Copy or train it again.") from None
        if tree.get("kind") != kind:
            raise RefusedError(f"it is not a gpucad {kind}. Give one made by the matching `train` command.")
        if tree.get("format_version") != version:
            raise RefusedError(
                f"its format version is {tree.get('format_version')}, and this release knows version {version}. "
                "Upgrade gpucad."
            )
        if feature_set is not None and tree.get("feature_set") != feature_set:
            raise RefusedError(
                f"its feature set is version {tree.get('feature_set')}, and this release knows version {feature_set}. "
                "Upgrade gpucad, or train the model again."
            )
    return tree, hashlib.sha256(content).hexdigest()
