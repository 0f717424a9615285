"""Adding new examples to what a trained committee of networks knows, without its training set.

The trees and the hidden layers stay. The last layer is a logistic regression, and the curvature of its loss
says how firmly the old examples hold each weight (Laplace's approximation). New examples then move the weights only as
far as they outweigh the old ones.
"""

from dataclasses import replace

import numpy as np

from gpucad.backends import HOST
from gpucad.geometry import spans
from gpucad.learn.calibration import fit_logistic
from gpucad.learn.classifiers import Scaler, logistic
from gpucad.learn.detector import Detector
from gpucad.learn.trees import NetworksAndTrees

AT_ONCE = 20_000
PLAIN_LOG_ODDS = 9.0
"""An example that is rightly judged with such odds says nothing of the weights."""
RIDGE = 1.0
"""Holds a weight that no example has yet tried."""


def _design(detector: Detector, x: np.ndarray) -> np.ndarray:
    """[rows, weights]: what each weight of the last layer adds to the log odds."""
    scaler = detector.classifier
    assert isinstance(scaler, Scaler) and isinstance(scaler.inner, NetworksAndTrees)
    hidden = np.pad(scaler.inner.networks.hidden(scaler.apply(x), HOST), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    return np.hstack(list(hidden)).astype(np.float64) * (detector.sigmoid[0] / len(hidden) / 2)


def _telling(detector: Detector, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The design, log odds and class of the examples that are not plain."""
    slope, offset = detector.sigmoid
    odds = (
        slope * np.concatenate([detector.classifier.score(x[some], HOST) for some in spans(len(x), AT_ONCE)]) + offset
    )
    rows = np.flatnonzero(np.where(y, odds, -odds) < PLAIN_LOG_ODDS)
    return (
        np.vstack([_design(detector, x[rows[some]]) for some in spans(len(rows), AT_ONCE) or [slice(0)]]),
        odds[rows],
        y[rows],
    )


def _curvature(design: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    p = logistic(log_odds)
    return np.asarray((design.T * (p * (1 - p))) @ design)


def precision_of(detector: Detector, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of the last layer's weights, from the examples that it was trained on."""
    design, log_odds, _ = _telling(detector, x, y)
    return (_curvature(design, log_odds) + RIDGE * np.eye(design.shape[1])).astype(np.float32)


def adapted(
    detector: Detector, precision: np.ndarray, x: np.ndarray, y: np.ndarray, weight: float
) -> tuple[Detector, np.ndarray]:
    """With its new precision. Each new example counts as `weight` old ones."""
    design, log_odds, y = _telling(detector, x, y)
    change = fit_logistic(design, y.astype(float), np.full(len(y), weight), log_odds, precision.astype(np.float64))
    scaler = detector.classifier
    assert isinstance(scaler, Scaler)
    networks = scaler.inner.networks
    last = networks.last + change.reshape(networks.last.shape).astype(np.float32)
    firmer = precision + (weight * _curvature(design, log_odds + design @ change)).astype(np.float32)
    inner = replace(scaler.inner, networks=replace(networks, last=last))
    return replace(detector, classifier=replace(scaler, inner=inner)), firmer
