"""Telling whether an input has changed, without reading it."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from gpucad.io.volumes import SUFFIXES, data_files, header_of

USUAL_DATA_SUFFIXES = (".raw", ".zraw", ".raw.gz", ".img")
"""Beside a .mhd or .nhdr, these count whatever it names, so that the stamps in existing cohorts stay valid."""


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()[:32]


def _stamp(path: str) -> tuple[object, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return (os.path.basename(path),)
    return os.path.basename(path), status.st_size, status.st_mtime_ns, status.st_mode


def stamp_files(paths: Iterable[str]) -> str:
    """A digest of the files' names, sizes, times and permissions.

    The data files that a volume's header names count as well.
    """
    files = list(paths)
    for header in [Path(path) for path in files if path.lower().endswith(SUFFIXES)]:
        is_detached = header.suffix.lower() in (".mhd", ".nhdr")
        usual = [header.with_suffix(suffix) for suffix in USUAL_DATA_SUFFIXES if is_detached]
        files += map(str, dict.fromkeys([*usual, *data_files(header)]))
    return digest([_stamp(path) for path in files])


def stamp(path: Path) -> str:
    """`stamp_files` of a file, or of everything in a folder."""
    if not os.path.isdir(path):
        return stamp_files([str(header_of(path))])
    return stamp_files(
        sorted(os.path.join(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    )
