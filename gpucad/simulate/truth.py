"""The reference standard of a simulated scan."""

import numpy as np

from gpucad.backends import get_backend
from gpucad.backends.tables import Labels
from gpucad.calcium.training.cases import AORTA, OTHER, UNSURE, Reference
from gpucad.simulate.imaging import VISIBLE_HU


def reference_of(hu: np.ndarray, kind: np.ndarray, added: np.ndarray, threshold: int = 130) -> Reference:
    """From each voxel's class, and the HU that inserted calcium added to it.

    A lesion is the voxels of one class within one connected piece of calcium. One that owes its place above the
    threshold to noise, since its own calcium nowhere adds that much, is left unsure.
    """
    cpu, masks = get_backend("cpu"), ((kind >= 0) & (kind < AORTA), (kind < 0) | ((kind >= AORTA) & (kind != OTHER)))
    groups = [Labels.of(cpu.label((mask & (hu >= threshold)).view(np.int8), 1), cpu).voxels() for mask in masks]
    index, piece = (np.concatenate(column) for column in zip(*groups, strict=True))
    order = np.argsort(index)
    index, piece = index[order], piece[order]
    keys, lesion = np.unique(piece.astype(np.int64) * (OTHER + 2) + kind.flat[index] + 1, return_inverse=True)
    simulated = np.bincount(lesion, added.flat[index] < VISIBLE_HU, len(keys)) == 0
    faint = simulated & (np.bincount(lesion, added.flat[index] >= threshold, len(keys)) == 0)
    return Reference(index, hu.flat[index], lesion, np.where(faint, UNSURE, keys % (OTHER + 2) - 1), simulated)
