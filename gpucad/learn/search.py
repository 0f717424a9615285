"""The search for an SVM's parameters."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from gpucad.backends import Backend
from gpucad.learn.classifiers import Svm
from gpucad.learn.folds import trainable_folds

SEARCH_ROWS, SEARCH_FOLDS = 2500, 5
Loss = Callable[[np.ndarray, np.ndarray], float]


def error_rate(said: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(said != truth))


def balanced_error_rate(said: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean([np.mean(said[truth == side] != side) for side in (False, True) if np.any(truth == side)]))


def at_most(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= count else np.sort(rng.choice(rows, count, replace=False))


def search_svm(
    x: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    backend: Backend,
    *,
    linear: bool = False,
    positive_costs: Sequence[float] = (1.0,),
    loss: Loss = error_rate,
) -> dict[str, float]:
    """The `Svm.fit` parameters that cross-validate best: on a coarse grid of powers of two, then a
    fine one round its best.
    """
    rng, backend = np.random.default_rng(0), backend.learner  # With scikit-learn, the fits share out the cores.
    share = min(1.0, SEARCH_ROWS / len(y))
    rows = np.concatenate(
        [at_most(side, max(round(share * len(side)), 50), rng) for side in map(np.flatnonzero, (y, ~y))]
    )
    x, y, fold = x[rows], y[rows], trainable_folds(groups[rows], y[rows], SEARCH_FOLDS)
    losses: dict[tuple[float, ...], float] = {}

    def parameters(point: tuple[float, ...]) -> dict[str, float]:
        gamma = 0.0 if linear else 2.0 ** point[1] / x.shape[1]
        return {"cost": 2.0 ** point[0], "gamma": gamma, "positive_cost": point[2]}

    def validate(point: tuple[float, ...]) -> float:
        said = np.zeros(len(y), bool)
        for k in np.unique(fold):
            if len(set(y[fold != k])) == 2:
                said[fold == k] = (
                    Svm.fit(x[fold != k], y[fold != k], backend, **parameters(point)).score(x[fold == k], backend) > 0
                )
        return loss(said, y)

    def best_of(*axes: Sequence[float]) -> tuple[float, ...]:
        points = [point for point in product(*axes) if point not in losses]
        losses.update(zip(points, backend.map(validate, points), strict=True))
        return min(losses, key=lambda point: (losses[point], point))

    cost, gamma, positive_cost = best_of(
        (-7, -4, -1) if linear else (-1, 2, 5), (0,) if linear else (-4, -2, 0), positive_costs
    )
    return parameters(
        best_of((cost - 1, cost, cost + 1), (0,) if linear else (gamma - 1, gamma, gamma + 1), (positive_cost,))
    )
