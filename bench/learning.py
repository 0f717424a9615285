"""Feature selection against mlxtend's, and two-stage training at Išgum's size."""

import resource
import time

import numpy as np
import typer

from gpucad.backends import get_backend
from gpucad.learn import strategies
from gpucad.learn.selection import select_features


def table(rows: int, positives: int) -> tuple[np.ndarray, np.ndarray]:
    """64 correlated features, of which a dozen tell the classes apart."""
    rng, y = np.random.default_rng(0), np.arange(rows) < positives
    x = rng.normal(size=(rows, 64)) + 0.5 * rng.normal(size=(rows, 8)).repeat(8, axis=1)
    x[y, :48:4] = 0.6 * x[y, :48:4] + rng.uniform(0.8, 1.8, 12)
    return (x / x.std(axis=0)).astype(np.float32), y


def main(features: int = 10) -> None:
    from mlxtend.feature_selection import SequentialFeatureSelector
    from sklearn.neighbors import KNeighborsClassifier

    x, y = table(151_720, 439)
    for name in ("two-stage-knn", "two-stage-svm"):
        started = time.perf_counter()
        strategies.train(name, x, y, np.arange(len(y)) % 200, get_backend("cpu"))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name} on 151,720 x 64: {time.perf_counter() - started:.0f} s, peak {peak:.2f} GB", flush=True)

    x, y = table(5000, 1000)
    started = time.perf_counter()
    select_features(x, y, most=features)
    ours, started = time.perf_counter() - started, time.perf_counter()
    # Leaving one out, as ours does, would take mlxtend a thousand times as many fits as five folds do.
    SequentialFeatureSelector(KNeighborsClassifier(1), k_features=features, floating=True, cv=5, n_jobs=-1).fit(x, y)
    theirs = time.perf_counter() - started
    print(
        f"SFFS of {features} from 5,000 x 64: {ours:.2f} s; mlxtend with 5 folds {theirs:.1f} s, "
        f"{theirs / ours:.1f} times as long"
    )


if __name__ == "__main__":
    typer.run(main)
