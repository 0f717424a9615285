import numpy as np
import pytest

from gpucad.learn import selection
from gpucad.learn.selection import select_features


def plain_errors(x, y, subset, k):
    distances = ((x[:, None, subset] - x[None, :, subset]) ** 2).sum(axis=2) + np.diag([np.inf] * len(x))
    votes = y[np.argsort(distances, axis=1, kind="stable")[:, :k]].sum(axis=1)
    return int(np.sum((2 * votes > k) != y))


def plain_sffs(x, y, k, most):
    subset, best, removals = [], {}, 0
    while len(subset) < most:
        errors, newest = min((plain_errors(x, y, [*subset, f], k), f) for f in range(x.shape[1]) if f not in subset)
        subset = [*subset, newest]
        if errors < best.get(len(subset), (np.inf,))[0]:
            best[len(subset)] = errors, subset
        while len(subset) > 2:
            errors, gone = min((plain_errors(x, y, [f for f in subset if f != g], k), g) for g in subset if g != newest)
            if errors >= best[len(subset) - 1][0]:
                break
            subset, removals = [f for f in subset if f != gone], removals + 1
            best[len(subset)] = errors, subset
    return min(best.values(), key=lambda entry: (entry[0], len(entry[1])))[1], removals


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("k", [1, 4])
def test_sffs_picks_what_a_plain_implementation_picks(monkeypatch, k, discrete):
    monkeypatch.setattr(selection, "SHORTLIST", 9)  # So that many rows need the full search.
    floated = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.integers(-3, 4, (130, 10)).astype(float) if discrete else rng.normal(size=(130, 10))
        y = x[:, 1] * x[:, 4] + 0.5 * x[:, 7] + rng.normal(0, 0.4, 130) > 0
        expected, removals = plain_sffs(x, y, k, 8)
        assert select_features(x, y, k=k, most=8).tolist() == expected
        floated += removals
    assert floated
