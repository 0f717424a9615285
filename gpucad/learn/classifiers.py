"""Classifiers as plain arrays, so that one trained on either backend predicts the same on the other.

Each takes standardised features and gives a score that rises with the odds of the positive class.
"""

import warnings
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.threads import spans
from gpucad.learn.store import Stored

BLOCK_ELEMENTS = 1 << 21


def logistic(score: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * score)


def squared_distances(a: Any, b: Any) -> Any:
    return (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T


@dataclass(frozen=True)
class Classifier:
    TAG: ClassVar[str]
    """What model files call this kind."""
    STORED: ClassVar[tuple[str, ...]]
    """What model files call its fields, in their order."""

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        raise NotImplementedError

    def to_stored(self) -> Stored:
        values = (getattr(self, field.name) for field in fields(self))
        return {"tag": self.TAG} | {
            name: value.to_stored() if isinstance(value, Classifier) else value
            for name, value in zip(self.STORED, values, strict=True)
        }

    @staticmethod
    def from_stored(stored: Stored) -> Any:
        kind = {each.TAG: each for each in Classifier.__subclasses__()}[stored["tag"]]
        values = (stored[name] for name in kind.STORED)
        return kind(*(Classifier.from_stored(value) if isinstance(value, dict) else value for value in values))


def tagged_from_version_1(old: Stored) -> Stored:
    """Version 1 said which kind a classifier was under `class`, in other words."""
    tags = {
        "Neighbours": "k-nn",
        "Svm": "svm",
        "Discriminant": "discriminant",
        "Column": "column",
        "TwoStage": "two-stage",
        "Networks": "networks",
        "Scaler": "scaler",
    }
    inner = {name: tagged_from_version_1(value) for name, value in old.items() if isinstance(value, dict)}
    return old | inner | {"tag": tags[old["class"]]}


def nearest(prototypes: np.ndarray, x: np.ndarray, k: int, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """Distances to, and indices of, each row's `k` nearest prototypes, nearest first."""
    search = backend.estimators().NearestNeighbors(n_neighbors=min(k, len(prototypes)), algorithm="brute")
    distance, index = search.fit(np.ascontiguousarray(prototypes)).kneighbors(np.ascontiguousarray(x))
    return backend.to_host(distance), backend.to_host(index)


@dataclass(frozen=True)
class Neighbours(Classifier):
    """The share of positives among the k nearest. For k = 1, the log ratio of the distances to the two classes."""

    TAG, STORED = "k-nn", ("columns", "prototypes", "positive", "k")
    columns: np.ndarray
    prototypes: np.ndarray
    positive: np.ndarray
    k: int

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, columns: np.ndarray, k: int) -> "Neighbours":
        return cls(columns, x[:, columns].astype(np.float32), y, k)

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        x = x[:, self.columns].astype(np.float32)
        if self.k > 1:
            return self.positive[nearest(self.prototypes, x, self.k, backend)[1]].mean(axis=1)
        to_negative, to_positive = (
            nearest(self.prototypes[self.positive == side], x, 1, backend)[0] for side in (0, 1)
        )
        return np.log((to_negative[:, 0] + 1e-3) / (to_positive[:, 0] + 1e-3))


@dataclass(frozen=True)
class Svm(Classifier):
    """A support vector machine. A `gamma` of 0 means a linear kernel, whose vectors are summed into one."""

    TAG, STORED = "svm", ("vectors", "weights", "bias", "gamma", "cost")
    vectors: np.ndarray
    weights: np.ndarray
    bias: float
    gamma: float
    cost: float

    @classmethod
    def fit(
        cls, x: np.ndarray, y: np.ndarray, backend: Backend, *, cost: float, gamma: float, positive_cost: float = 1.0
    ) -> "Svm":
        kernel = {"kernel": "rbf", "gamma": gamma} if gamma else {"kernel": "linear"}
        machine = backend.estimators().SVC(C=cost, class_weight={0: 1.0, 1: positive_cost}, cache_size=512, **kernel)
        machine.fit(x.astype(np.float32), y.astype(np.int32))
        vectors, weights, bias = map(
            backend.to_host, (machine.support_vectors_, machine.dual_coef_, machine.intercept_)
        )
        weights = weights.ravel().astype(np.float64)
        if not gamma:
            vectors, weights = (weights @ vectors)[None], np.ones(1)
        return cls(vectors.astype(np.float32), weights, float(bias.ravel()[0]), gamma, cost)

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        xp = backend.xp
        vectors, weights = xp.asarray(self.vectors.astype(np.float64)), xp.asarray(self.weights)
        out = np.zeros(len(x))
        for span in spans(len(x), BLOCK_ELEMENTS // len(vectors)):
            rows = xp.asarray(x[span].astype(np.float64))
            kernel = xp.exp(-self.gamma * squared_distances(rows, vectors)) if self.gamma else rows @ vectors.T
            out[span] = backend.to_host(kernel @ weights)
        return out + self.bias


@dataclass(frozen=True)
class Discriminant(Classifier):
    """Two Gaussians: with one covariance it is linear (LDC), and with two quadratic (QDC)."""

    TAG, STORED = "discriminant", ("means", "whitening", "bias")
    means: np.ndarray  # [2, features]
    whitening: np.ndarray  # [2, features, features]
    bias: float

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, *, quadratic: bool, ridge: float = 1e-3) -> "Discriminant":
        classes = x[~y], x[y]
        spreads = np.array([np.atleast_2d(np.cov(rows.T, bias=True)) for rows in classes])
        if not quadratic:
            spreads[:] = np.average(spreads, axis=0, weights=[len(rows) for rows in classes])
        whitening = np.linalg.inv(np.linalg.cholesky(spreads + ridge * np.eye(x.shape[1])))
        log_odds = np.linalg.slogdet(whitening)[1] + np.log([len(rows) for rows in classes])
        return cls(np.array([rows.mean(axis=0) for rows in classes]), whitening, float(log_odds[1] - log_odds[0]))

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        negative, positive = (
            np.sum(((x - mean) @ w.T) ** 2, axis=1) for mean, w in zip(self.means, self.whitening, strict=True)
        )
        return np.arcsinh(self.bias + (negative - positive) / 2)  # The tails are far too sure of themselves.


@dataclass(frozen=True)
class Column(Classifier):
    """One feature as it is: a first stage that costs nothing."""

    TAG, STORED = "column", ("index",)
    index: int

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        return x[:, self.index]


@dataclass(frozen=True)
class TwoStage(Classifier):
    """What the first stage scores under `keep_from` is negative, and the second judges the rest."""

    TAG, STORED = "two-stage", ("first", "keep_from", "second", "floor")
    first: Classifier
    keep_from: float
    second: Classifier
    floor: float

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        out = np.full(len(x), self.floor)
        kept = np.flatnonzero(self.first.score(x, backend) >= self.keep_from)
        if len(kept):
            out[kept] = np.maximum(self.second.score(x[kept], backend), self.floor)
        return out


@dataclass(frozen=True)
class Networks(Classifier):
    """A committee of perceptrons with two hidden layers. Arrays are [member, inputs + 1, outputs], the bias last.

    It is small enough that the host evaluates it, on either backend, faster than a transfer would take.
    """

    TAG, STORED = "networks", ("first", "second", "last")
    first: np.ndarray
    second: np.ndarray
    last: np.ndarray

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        *,
        hidden: tuple[int, int],
        members: int,
        steps: int,
        decay: float,
        blur: float,
    ) -> "Networks":
        """`y` numbers the classes from 0. Training inputs are jittered by `blur`, so that no one feature is trusted."""
        from sklearn.neural_network import MLPClassifier

        classes, batch, rounds = np.arange(max(int(y.max()) + 1, 2)), min(256, len(x)), 12
        layers = []
        for member in range(members):
            rng = np.random.default_rng(member)
            network = MLPClassifier(hidden, alpha=decay, batch_size=batch, shuffle=False, random_state=member)
            for rate in 3e-3 * np.cos(np.linspace(0, 1.45, rounds)) ** 2:
                rows = rng.integers(len(x), size=batch * max(min(steps, 60 * len(x) // batch) // rounds, 25))
                jittered = x[rows].astype(np.float32) + np.float32(blur) * rng.standard_normal(
                    (len(rows), x.shape[1]), "f4"
                )
                # scikit-learn has no schedule for Adam, so each round starts a new optimiser at a lower rate.
                network.learning_rate_init = float(rate)
                vars(network).pop("_optimizer", None)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    network.partial_fit(jittered, y[rows].astype(int), classes=classes)
            layers.append([np.vstack(pair) for pair in zip(network.coefs_, network.intercepts_, strict=True)])
        return cls(*(np.array(layer, np.float32) for layer in zip(*layers, strict=True)))

    def logits(self, x: np.ndarray) -> np.ndarray:
        """[rows, classes], averaged over the members."""
        values = x.astype(np.float32)
        for layer in (self.first, self.second):
            values = np.maximum(values @ layer[:, :-1] + layer[:, -1:], 0)
        values = (values @ self.last[:, :-1] + self.last[:, -1:]).mean(axis=0, dtype=np.float64)
        return np.hstack([0 * values, values]) if values.shape[1] == 1 else values

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        logits = self.logits(x)
        return logits[:, 1] - logits[:, 0]


@dataclass(frozen=True)
class Scaler(Classifier):
    """Standardises features for the classifier inside it. Outliers are held to `LIMIT` standard deviations."""

    TAG, STORED = "scaler", ("mean", "scale", "inner")
    LIMIT: ClassVar[float] = 8.0
    mean: np.ndarray
    scale: np.ndarray
    inner: Any

    @staticmethod
    def of(x: np.ndarray) -> "Scaler":
        spread = x.std(axis=0, dtype=np.float64)
        return Scaler(
            x.mean(axis=0, dtype=np.float64).astype("f4"), np.where(spread > 1e-9, spread, 1).astype("f4"), None
        )

    def apply(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.mean) / self.scale).clip(-self.LIMIT, self.LIMIT)

    def score(self, x: np.ndarray, backend: Backend) -> np.ndarray:
        return self.inner.score(self.apply(x), backend) if len(x) else np.zeros(0)


def fit_sigmoid(score: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """Platt's slope and offset, which turn a score into log odds, by Newton's method on his softened targets."""
    weight = np.ones(len(y)) if weight is None else weight
    positives, negatives = weight[y].sum(), weight[~y].sum()
    target = np.where(y, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    design, line = np.column_stack([score, np.ones(len(y))]), np.zeros(2)

    def loss(line: np.ndarray) -> float:
        return float(weight @ (np.logaddexp(0, design @ line) - target * (design @ line)))

    for _ in range(100):
        p = logistic(design @ line)
        step = np.linalg.solve(
            (design.T * (weight * p * (1 - p))) @ design + 1e-9 * np.eye(2), design.T @ (weight * (p - target))
        )
        before = loss(line)
        while loss(line - step) > before and np.abs(step).max() > 1e-9:
            step /= 2
        line -= step
        if np.abs(step).max() < 1e-8:
            break
    return float(line[0]), float(line[1])
