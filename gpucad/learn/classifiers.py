"""Classifiers as plain arrays, so that one trained on either backend predicts the same on the other.

Each takes standardised features and gives a score that rises with the odds of the positive class.
"""

import warnings
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gpucad.backends import HOST, Backend
from gpucad.backends.rows import in_chunks
from gpucad.backends.tables import Array
from gpucad.learn.store import Stored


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

    def evaluate(self, x: Array, backend: Backend) -> Array:
        """From one or more rows of features to their scores, both on the backend."""
        raise NotImplementedError

    def score(self, x: Array, backend: Backend) -> np.ndarray:
        """From features that lie anywhere to scores on the host."""
        return backend.to_host(self.evaluate(backend.upload(x), backend)) if len(x) else np.zeros(0)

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


def nearest(prototypes: np.ndarray, x: Array, k: int, backend: Backend) -> tuple[Array, Array]:
    """Distances to, and indices of, each row's `k` nearest prototypes, nearest first and on the backend."""
    learner = backend.learner
    search = learner.estimators().NearestNeighbors(n_neighbors=min(k, len(prototypes)), algorithm="brute")
    prototypes, x = (learner.xp.ascontiguousarray(learner.upload(rows)) for rows in (prototypes, x))
    distance, index = search.fit(prototypes).kneighbors(x)
    return backend.upload(distance), backend.upload(index)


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

    def evaluate(self, x: Array, backend: Backend) -> Array:
        x = x.take(backend.constant(self.columns), axis=1).astype(np.float32)
        if self.k > 1:
            return backend.constant(self.positive).take(nearest(self.prototypes, x, self.k, backend)[1]).mean(axis=1)
        to_negative, to_positive = (
            nearest(self.prototypes[self.positive == side], x, 1, backend)[0] for side in (0, 1)
        )
        return backend.xp.log((to_negative[:, 0] + 1e-3) / (to_positive[:, 0] + 1e-3))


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
        machine = backend.learner.estimators().SVC(
            C=cost, class_weight={0: 1.0, 1: positive_cost}, cache_size=512, **kernel
        )
        machine.fit(x.astype(np.float32), y.astype(np.int32))
        vectors, weights, bias = map(HOST.to_host, (machine.support_vectors_, machine.dual_coef_, machine.intercept_))
        weights = weights.ravel().astype(np.float64)
        if not gamma:
            vectors, weights = (weights @ vectors)[None], np.ones(1)
        return cls(vectors.astype(np.float32), weights, float(bias.ravel()[0]), gamma, cost)

    def evaluate(self, x: Array, backend: Backend) -> Array:
        vectors, weights = backend.constant(self.vectors).astype(np.float64), backend.constant(self.weights)

        def decide(rows: Array) -> Array:
            kernel = backend.xp.exp(-self.gamma * squared_distances(rows, vectors)) if self.gamma else rows @ vectors.T
            return kernel @ weights

        return in_chunks(decide, x.astype(np.float64), weights.nbytes // 2, backend) + self.bias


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

    def evaluate(self, x: Array, backend: Backend) -> Array:
        classes = zip(backend.constant(self.means), backend.constant(self.whitening), strict=True)
        negative, positive = ((((x - mean) @ whitening.T) ** 2).sum(axis=1) for mean, whitening in classes)
        return backend.xp.arcsinh(self.bias + (negative - positive) / 2)  # The tails are far too sure of themselves.


@dataclass(frozen=True)
class Column(Classifier):
    """One feature as it is: a first stage that costs nothing."""

    TAG, STORED = "column", ("index",)
    index: int

    def evaluate(self, x: Array, backend: Backend) -> Array:
        return x[:, self.index]


@dataclass(frozen=True)
class TwoStage(Classifier):
    """What the first stage scores under `keep_from` is negative, and the second judges the rest."""

    TAG, STORED = "two-stage", ("first", "keep_from", "second", "floor")
    first: Classifier
    keep_from: float
    second: Classifier
    floor: float

    def evaluate(self, x: Array, backend: Backend) -> Array:
        xp = backend.xp
        out, kept = xp.full(len(x), self.floor), xp.flatnonzero(self.first.evaluate(x, backend) >= self.keep_from)
        if len(kept):
            out[kept] = xp.maximum(self.second.evaluate(x.take(kept, axis=0), backend), self.floor)
        return out


def _rectified(xp: Any, values: Array, bias: Array) -> Array:
    return xp.maximum(values + bias, 0)


@dataclass(frozen=True)
class Networks(Classifier):
    """A committee of perceptrons with two hidden layers. Arrays are [member, inputs + 1, outputs], the bias last."""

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

    @cached_property
    def _layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(layer[:, :-1].copy(), layer[:, -1:].copy()) for layer in (self.first, self.second, self.last)]

    def hidden(self, x: Array, backend: Backend) -> Array:
        """[members, rows, units]: what the last layer sees."""
        values = x.astype(np.float32, copy=False)
        for weights, bias in self._layers[:-1]:
            values = backend.elementwise(_rectified, values @ backend.constant(weights), backend.constant(bias))
        return values

    def logits(self, x: Array, backend: Backend) -> Array:
        """[rows, outputs], averaged over the members. Two classes have one output: the log odds of the second."""
        last, bias = map(backend.constant, self._layers[-1])
        return (self.hidden(x, backend) @ last + bias).mean(axis=0, dtype=np.float64)

    def evaluate(self, x: Array, backend: Backend) -> Array:
        return self.logits(x, backend)[:, 0]


def _standardised(xp: Any, x: Array, mean: Array, scale: Array) -> Array:
    return xp.minimum(xp.maximum((x - mean) / scale, -Scaler.LIMIT), Scaler.LIMIT)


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

    def apply(self, x: Array, backend: Backend = HOST) -> Array:
        return backend.elementwise(_standardised, x, backend.constant(self.mean), backend.constant(self.scale))

    def evaluate(self, x: Array, backend: Backend) -> Array:
        return self.inner.evaluate(self.apply(x, backend), backend)
