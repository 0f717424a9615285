import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from gpucad.learn.classifiers import Classifier
from gpucad.learn.trees import Trees


def test_our_table_of_nodes_scores_as_scikit_learn_does(monkeypatch, backend):
    rng, fitted, fit = np.random.default_rng(0), [], HistGradientBoostingClassifier.fit
    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", lambda *given: fitted.append(fit(*given)) or fitted[0])
    x, fresh = rng.standard_normal((2, 2000, 10), "f4").round(1)
    trees = Classifier.from_stored(Trees.fit(x, x[:, 0] * x[:, 1] > x[:, 2], 20).to_stored())
    np.testing.assert_allclose(trees.score(fresh, backend), fitted[0].decision_function(fresh), atol=1e-9)
