"""The frozen scans are stored without noise, which would not compress. This adds the same noise in every release."""

from dataclasses import replace

import numpy as np

CHESTS = {"quiet": 14, "noisy": 45}
"""Standard deviations. At 45 HU, objects are regrown from their cores."""
TREES = {"quiet": 8, "noisy": 25}


def noisy(scan, sd):
    # NumPy promises the stream of RandomState for good, and sums of whole numbers round alike on every machine.
    draws = np.random.RandomState(sd).randint(-sd, sd + 1, (3, *scan.voxels.shape), np.int32)
    return replace(scan, voxels=(scan.voxels + draws.sum(axis=0)).astype(np.int16))
