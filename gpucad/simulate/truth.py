"""The reference standard of a simulated scan."""

import numpy as np

from gpucad.backends import get_backend
from gpucad.backends.tables import run_voxels
from gpucad.calcium.cases import AORTA, OTHER, Reference


def reference_of(hu: np.ndarray, kind: np.ndarray, inserted: np.ndarray, threshold: int = 130) -> Reference:
    """From each voxel's class. A lesion is the voxels of one class within one connected piece of calcium."""
    groups = []
    for mask in ((kind >= 0) & (kind < AORTA), (kind < 0) | (kind == AORTA)):
        runs = get_backend("cpu").label((mask & (hu >= threshold)).view(np.int8), 1)
        groups.append((run_voxels(runs.start, runs.stop), np.repeat(runs.piece_object[runs.piece], runs.stop - runs.start)))
    index, piece = (np.concatenate(column) for column in zip(*groups, strict=True))
    order = np.argsort(index)
    index, piece = index[order], piece[order]
    keys, lesion = np.unique(piece.astype(np.int64) * (OTHER + 2) + kind.flat[index] + 1, return_inverse=True)
    simulated = np.bincount(lesion, inserted.flat[index], len(keys)) == np.bincount(lesion, minlength=len(keys))
    return Reference(index, hu.flat[index], lesion, keys % (OTHER + 2) - 1, simulated)
