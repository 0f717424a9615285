"""Boosted decision trees beside a committee of networks. The two err differently, so their mean errs less."""

from dataclasses import dataclass

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Array
from gpucad.learn.classifiers import Classifier, Networks

DEPTH = 8
TIE = 1e-4
"""A threshold often equals a feature's common value, whose last bit would then decide, and a GPU's may differ."""
ASKED_FROM = -6.0
"""The networks' score under which a row is so plainly negative that the trees are not asked."""


@dataclass(frozen=True)
class Trees(Classifier):
    """The nodes of all trees in one table. Both children of a leaf are the leaf itself."""

    TAG, STORED = "trees", ("roots", "feature", "threshold", "children", "value", "bias")
    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # [nodes, 2]: up to the threshold, and over it
    value: np.ndarray
    bias: float

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, count: int) -> "Trees":
        from sklearn.ensemble import HistGradientBoostingClassifier

        boosting = HistGradientBoostingClassifier(
            max_iter=count,
            max_depth=DEPTH,
            max_features=0.2,
            max_bins=63,
            l2_regularization=1,
            early_stopping=False,
            random_state=0,
        ).fit(x, y)
        # scikit-learn shows its trees only through this private attribute. A test checks our reading of it.
        trees = [tree.nodes for (tree,) in boosting._predictors]
        sizes, nodes = list(map(len, trees)), np.concatenate(trees)
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
        children = np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children)
        columns = nodes["feature_idx"].astype(np.int32), nodes["num_threshold"] + TIE, children, nodes["value"].copy()
        unbiased = cls(roots, *columns, 0.0)
        return cls(roots, *columns, float(boosting.decision_function(x[:1])[0] - unbiased.summed(x[:1])[0]))

    def summed(self, x: np.ndarray) -> np.ndarray:
        node, row = np.tile(self.roots, (len(x), 1)), np.arange(len(x))[:, None] * x.shape[1]
        for _ in range(DEPTH):
            is_over = x.take(row + self.feature.take(node)) > self.threshold.take(node)
            node = self.children.take(2 * node + is_over)
        return np.asarray(self.value.take(node).sum(axis=1) + self.bias)

    def evaluate(self, x: Array, backend: Backend) -> Array:
        """On the host, since they see a few dozen rows a scan, and would take fifty small operations on a device."""
        return backend.upload(self.summed(backend.to_host(x)))


@dataclass(frozen=True)
class NetworksAndTrees(Classifier):
    TAG, STORED = "networks-and-trees", ("networks", "trees")
    networks: Networks
    trees: Trees

    def evaluate(self, x: Array, backend: Backend) -> Array:
        score = self.networks.evaluate(x, backend)
        asked = backend.xp.flatnonzero(score > ASKED_FROM)
        if len(asked):
            score[asked] = (score.take(asked) + self.trees.evaluate(x.take(asked, axis=0), backend)) / 2
        return score
