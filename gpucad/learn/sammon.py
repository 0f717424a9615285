"""Sammon's mapping (1969): points in a plane whose distances keep those of the features, the short ones most of all."""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist


def sammon(x: np.ndarray, steps: int = 60) -> np.ndarray:
    wanted = cdist(x, x)
    weight = np.where(wanted > 0, 1 / wanted.clip(1e-3 * wanted.mean() + 1e-12), 0) / max(wanted.sum(), 1e-12)

    def stress(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(-1, 2)
        apart = cdist(points, points)
        pull = 4 * weight * (1 - wanted / apart.clip(1e-9))
        return float(np.sum(weight * (apart - wanted) ** 2)), (
            pull.sum(axis=1)[:, None] * points - pull @ points
        ).ravel()

    centred = x - x.mean(axis=0)
    start = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
    return minimize(
        stress, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": steps, "gtol": 0}
    ).x.reshape(-1, 2)
