"""A name for a scan's content, by which marks and corrections find it again."""

import hashlib

import numpy as np

from gpucad.backends import Backend
from gpucad.scan import Scan

PREFIX = "ct-"
"""It keeps a spreadsheet from taking the digits for a number."""
DIGITS = 20


def identity_of(volume: Scan, backend: Backend) -> str:
    """A digest of the shape and column sums of a `resident` volume. Saved marks hold it, so it must never change.

    Every voxel counts, and no path, tag or axis order does: a scan keeps it when it is moved, anonymised or converted.
    Summing first leaves a few hundredths of the bytes to download and hash, and sums that wrap lose nothing by it.
    """
    sums = backend.to_host(volume.voxels.sum(axis=1, dtype=np.int16))
    content = np.array(volume.voxels.shape, "<i4").tobytes() + sums.astype("<i2").tobytes()
    return PREFIX + hashlib.sha256(content).hexdigest()[:DIGITS]
