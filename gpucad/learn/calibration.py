"""Logistic regression by Newton's method, which turns scores into probabilities."""

import numpy as np

from gpucad.learn.classifiers import logistic


def fit_logistic(
    design: np.ndarray, target: np.ndarray, weight: np.ndarray, offset: np.ndarray | float, precision: np.ndarray
) -> np.ndarray:
    """The line in log odds of `offset + design @ line`. It is expected to be 0, with that `precision`."""
    line = np.zeros(design.shape[1])

    def loss(line: np.ndarray) -> float:
        odds = offset + design @ line
        return float(weight @ (np.logaddexp(0, odds) - target * odds) + line @ precision @ line / 2)

    for _ in range(100):
        p = logistic(offset + design @ line)
        gradient = design.T @ (weight * (p - target)) + precision @ line
        step, before = np.linalg.solve((design.T * (weight * p * (1 - p))) @ design + precision, gradient), loss(line)
        while loss(line - step) > before and np.abs(step).max() > 1e-9:
            step /= 2
        line -= step
        if np.abs(step).max() < 1e-8:
            break
    return line


def fit_sigmoid(score: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """Platt's slope and offset, which turn a score into log odds, from his softened targets."""
    weight = np.ones(len(y)) if weight is None else weight
    positives, negatives = weight[y].sum(), weight[~y].sum()
    target = np.where(y, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    slope, offset = fit_logistic(np.column_stack([score, np.ones(len(y))]), target, weight, 0, 1e-9 * np.eye(2))
    return float(slope), float(offset)
