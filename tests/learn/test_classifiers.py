import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import cohen_kappa_score
from sklearn.svm import SVC

from gpucad.choices import Strategy
from gpucad.learn import strategies
from gpucad.learn.calibration import fit_sigmoid
from gpucad.learn.classifiers import Classifier, Discriminant, Svm, logistic
from gpucad.learn.folds import group_folds
from gpucad.learn.metrics import confusion, icc, weighted_kappa, with_intervals
from gpucad.learn.store import Format


def blobs(count, seed):
    rng = np.random.default_rng(seed)
    y = rng.random(count) < 0.3
    return ((rng.normal(size=(count, 5)) + y[:, None] * [3, 2, 0, 0, 0]) * [1, 100, 1, 0.01, 1]).astype(np.float32), y


@pytest.mark.parametrize("name", Strategy)
def test_each_strategy_learns_and_predicts_alike_from_its_file_on_both_backends(cpu, cuda, tmp_path, name):
    (x, y), (fresh, truth) = blobs(300, 0), blobs(400, 1)
    trained = strategies.train(name, x, y, np.arange(len(y)) % 7, cpu)
    assert np.mean((trained.score(fresh, cpu) > 0) == truth) > 0.9
    (tmp_path / "m.h5").write_bytes(Format("test").to_bytes(trained.to_stored()))
    loaded = Format("test").read(tmp_path / "m.h5", lambda stored, _: Classifier.from_stored(stored))
    np.testing.assert_allclose(loaded.score(fresh, cuda), trained.score(fresh, cpu), atol=2e-2)


@pytest.mark.parametrize("gamma", [0, 0.3])
def test_svm_arrays_give_scikit_learns_decisions(cpu, gamma):
    x, y = blobs(200, 2)
    x /= x.std(axis=0)
    theirs = SVC(C=2, kernel="rbf" if gamma else "linear", gamma=gamma or 1, class_weight={0: 1, 1: 3}).fit(
        x, y.astype(int)
    )
    np.testing.assert_allclose(
        Svm.fit(x, y, cpu, cost=2, gamma=gamma, positive_cost=3).score(x, cpu), theirs.decision_function(x), atol=1e-4
    )


@pytest.mark.parametrize(
    ("quadratic", "theirs"), [(False, LinearDiscriminantAnalysis), (True, QuadraticDiscriminantAnalysis)]
)
def test_discriminants_agree_with_scikit_learns(cpu, quadratic, theirs):
    x, y = blobs(4000, 3)
    x /= x.std(axis=0)
    ours = np.sinh(Discriminant.fit(x, y, quadratic=quadratic, ridge=0).score(x, cpu))
    np.testing.assert_allclose(ours, theirs().fit(x, y).decision_function(x), atol=0.05)


def test_platts_sigmoid_recovers_the_true_odds():
    rng = np.random.default_rng(4)
    score = rng.normal(0, 2, 40_000)
    assert fit_sigmoid(score, rng.random(len(score)) < logistic(1.7 * score - 0.6)) == pytest.approx(
        (1.7, -0.6), abs=0.05
    )


def test_thinning_keeps_rare_positives(cpu):
    x, y = blobs(20_000, 5)
    y &= np.arange(len(y)) % 40 == 0
    rows = strategies.thinned(x, y, 12_000, cpu)
    assert len(rows) <= 12_020 and y[rows].sum() >= 0.9 * y.sum()


def test_folds_keep_groups_whole_and_spread_positives():
    groups = np.repeat(np.arange(9), 4)
    fold = group_folds(groups, groups < 3, 3)
    assert all(len(set(fold[groups == group])) == 1 for group in range(9))
    assert set(fold[groups < 3]) == {0, 1, 2}


def test_agreement_measures():
    a, b = np.random.default_rng(6).integers(0, 4, (2, 90))
    assert weighted_kappa(confusion(a, b, 4)) == pytest.approx(cohen_kappa_score(a, b, weights="linear"))
    table = np.column_stack([a, 2 * a + b]).astype(float)
    rows, columns = 2 * table.mean(axis=1).var(ddof=1), len(a) * table.mean(axis=0).var(ddof=1)
    error = np.sum((table - table.mean(axis=1, keepdims=True) - table.mean(axis=0) + table.mean()) ** 2) / (len(a) - 1)
    assert icc(*table.T) == pytest.approx((rows - error) / (rows + error + 2 * (columns - error) / len(a)))
    mean = with_intervals(lambda rows: {"mean": a[rows].mean()}, np.arange(len(a)))["mean"]
    assert mean["high"] - mean["low"] == pytest.approx(3.92 * a.std() / np.sqrt(len(a)), rel=0.15)
