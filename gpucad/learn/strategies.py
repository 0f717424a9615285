"""The ways to train a two-class classifier, by name. All but `network` are those of Išgum et al. 2007."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpucad.backends import Backend
from gpucad.choices import Strategy
from gpucad.learn.classifiers import Classifier, Discriminant, Neighbours, Networks, Scaler, Svm, TwoStage, nearest
from gpucad.learn.search import at_most, search_svm
from gpucad.learn.selection import select_features

MAX_ROWS, MAX_PROTOTYPES, SELECTION_ROWS, MAX_SVM_ROWS = 200_000, 40_000, 5_000, 15_000
FIRST_STAGE_K, KEEP_FROM = 10, 0.25
FLOOR = -4.0
Trainer = Callable[[np.ndarray, np.ndarray, np.ndarray, Backend], Classifier]


def thinned(x: np.ndarray, y: np.ndarray, most: int, backend: Backend) -> np.ndarray:
    """At most `most` rows.

    Easy negatives go first: the rest are thinned evenly, which keeps the odds near the boundary.
    """
    if len(y) <= most:
        return np.arange(len(y))
    rng = np.random.default_rng(0)
    sample = np.concatenate([at_most(side, 20_000, rng) for side in map(np.flatnonzero, (y, ~y))])
    score = Discriminant.fit(x[sample], y[sample], quadratic=False).score(x, backend)
    hard = y | (score >= np.percentile(score[y], 1))
    easy = at_most(np.flatnonzero(~hard), max(most - int(hard.sum()), most // 4), rng)
    kept = at_most(np.flatnonzero(hard), most - len(easy), rng)
    return np.union1d(np.concatenate([easy, kept]), at_most(np.flatnonzero(y), 20, rng))


def _selected(x: np.ndarray, y: np.ndarray, backend: Backend, k: int, most: int) -> np.ndarray:
    rows = thinned(x, y, SELECTION_ROWS, backend)
    return select_features(x[rows], y[rows], k=k, most=most)


def _neighbours(x: np.ndarray, y: np.ndarray, backend: Backend, columns: np.ndarray, k: int) -> Neighbours:
    rows = thinned(x, y, MAX_PROTOTYPES, backend)
    return Neighbours.fit(x[rows], y[rows], columns, k)


def _two_stage(second: Trainer) -> Trainer:
    def train(x: np.ndarray, y: np.ndarray, groups: np.ndarray, backend: Backend) -> Classifier:
        columns = _selected(x, y, backend, FIRST_STAGE_K, 20)
        first = _neighbours(x, y, backend, columns, FIRST_STAGE_K)
        distance, index = map(backend.to_host, nearest(first.prototypes, x[:, columns], FIRST_STAGE_K + 1, backend))
        votes = first.positive[index]
        share = np.where(distance[:, :1] < 1e-2, votes[:, 1:], votes[:, :-1]).mean(axis=1)  # No row votes for itself.
        # The second stage needs some of each class, however clean the first stage's cut.
        kept = share >= KEEP_FROM
        for side in map(np.flatnonzero, (y, ~y)):
            kept[side[np.argsort(-share[side], kind="stable")[:20]]] = True
        return TwoStage(first, KEEP_FROM, second(x[kept], y[kept], groups[kept], backend), FLOOR)

    return train


def _svm(x: np.ndarray, y: np.ndarray, groups: np.ndarray, backend: Backend) -> Classifier:
    rows = thinned(x, y, MAX_SVM_ROWS, backend)
    return Svm.fit(x[rows], y[rows], backend, **search_svm(x[rows], y[rows], groups[rows], backend))


STRATEGIES: dict[str, Trainer] = {
    Strategy.network: lambda x, y, groups, backend: Networks.fit(
        x, y, hidden=(96, 48), members=5, steps=6000, decay=0.03, blur=0.25
    ),
    Strategy.nearest: lambda x, y, groups, backend: _neighbours(x, y, backend, np.arange(x.shape[1]), 1),
    Strategy.selected_nearest: lambda x, y, groups, backend: _neighbours(
        x, y, backend, _selected(x, y, backend, 1, 20), 1
    ),
    Strategy.two_stage_knn: _two_stage(
        lambda x, y, groups, backend: _neighbours(x, y, backend, _selected(x, y, backend, 1, 15), 1)
    ),
    Strategy.two_stage_svm: _two_stage(_svm),
    Strategy.linear: lambda x, y, groups, backend: Discriminant.fit(x, y, quadratic=False),
    Strategy.quadratic: lambda x, y, groups, backend: Discriminant.fit(x, y, quadratic=True),
}


def train(strategy: str, x: np.ndarray, y: np.ndarray, groups: np.ndarray, backend: Backend) -> Scaler:
    """Standardise the features and train on them. `groups` are kept whole in any cross-validation."""
    rows = thinned(Scaler.of(x).apply(x), y, MAX_ROWS, backend)
    scaler = Scaler.of(x[rows])
    return replace(scaler, inner=STRATEGIES[strategy](scaler.apply(x[rows]), y[rows], groups[rows], backend))
