"""How closely the box features follow true Gaussian derivatives."""

import numpy as np

from gpucad.backends import get_backend
from gpucad.calcium.candidates.components import LESION_LIMIT_MM3
from gpucad.calcium.features.derivatives import NAMES, ORDERS_ZYX, SCALE_UNIT_MM, SCALES, derivative_boxes, voxel_kernel
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.scan import Scan


def correlations(scan: Scan, most: int = 2000) -> dict[str, float]:
    """Each feature's correlation with the voxel-integrated Gaussian derivative, at the peaks of Išgum's candidates."""
    backend = get_backend("cpu")
    slabs = to_slabs(scan, backend)
    hu, spacing = slabs.hu.clip(max=3071), tuple(slabs.spacing_mm.tolist())
    objects = backend.statistics(hu, backend.label(hu, 130))[1]
    peaks = objects.peak_index[objects.count * slabs.voxel_mm3 <= LESION_LIMIT_MM3]
    peaks = peaks[:: -(-len(peaks) // most)]
    points = np.stack(np.unravel_index(peaks, hu.shape), axis=1)
    ours = backend.box_features(backend.integral_volume(hu), hu.shape, peaks, derivative_boxes(spacing))
    exact: dict[str, np.ndarray] = {}
    for scale in SCALES:
        along_z, along_y, along_x = (
            np.array([voxel_kernel(n, scale * SCALE_UNIT_MM, step) for n in range(3)]) for step in spacing
        )
        sizes = np.array([kernel.shape[1] for kernel in (along_z, along_y, along_x)])
        padded = np.pad(hu, np.stack([sizes // 2] * 2, axis=1), mode="edge")
        patches = (padded[tuple(map(slice, point, point + sizes))].astype(np.float64) for point in points)
        responses = np.array([np.tensordot(along_z, along_y @ (patch @ along_x.T), 1) for patch in patches])
        exact |= {f"{name}_{scale}": responses[:, *orders] for name, orders in ORDERS_ZYX.items()}
    return {name: float(np.corrcoef(column, exact[name])[0, 1]) for name, column in zip(NAMES, ours.T, strict=True)}
