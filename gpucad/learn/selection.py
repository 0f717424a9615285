"""Sequential floating forward selection (Pudil et al. 1994), judged by leave-one-out k-NN errors.

Adding a feature can only lengthen a distance. So each row's nearest neighbours under every possible addition are
nearly always among its few dozen nearest now, and can be proved to be. Only the rare other rows need a full search.
"""

from collections.abc import Iterator

import numpy as np

from gpucad.backends import HOST, one_blas_thread
from gpucad.geometry import spans

SHORTLIST = 96
BLOCK_ELEMENTS = 1 << 18


class _Judge:
    def __init__(self, x: np.ndarray, y: np.ndarray, k: int) -> None:
        self.x, self.y, self.k = np.ascontiguousarray(x, np.float64), y.astype(bool), min(k, len(x) - 1)
        self.columns = np.ascontiguousarray(self.x.T, np.float32)
        self.trouble = np.zeros(len(x))
        """How often each row has been misjudged lately. Trying such rows first settles a comparison soonest."""

    def _wrong(self, distances: np.ndarray, labels: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether the vote of the nearest along the last axis is wrong, and the k-th distance. Ties go to the first."""
        labels = np.broadcast_to(labels, distances.shape)
        if self.k == 1:
            first = distances.argmin(axis=-1)[..., None]
            return np.take_along_axis(labels, first, -1)[..., 0] != truth, np.take_along_axis(distances, first, -1)[
                ..., 0
            ]
        kth = np.partition(distances, self.k - 1, axis=-1)[..., self.k - 1, None]
        chosen = distances <= kth
        tied = np.count_nonzero(chosen, axis=-1) > self.k
        if tied.any():
            nearer, equal = distances[tied] < kth[tied], distances[tied] == kth[tied]
            chosen[tied] = nearer | (equal & (np.cumsum(equal, axis=-1) <= self.k - nearer.sum(axis=-1, keepdims=True)))
        return (2 * np.count_nonzero(chosen & labels, axis=-1) > self.k) != truth, kth[..., 0]

    def _factors(self, subset: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Two matrices whose product is the squared distances."""
        x = self.x[:, subset]
        norms, ones = np.sum(x * x, axis=1), np.ones(len(x))
        return np.column_stack([-2 * x, ones, norms]), np.vstack([x.T, norms, ones])

    @staticmethod
    def _distances(factors: tuple[np.ndarray, np.ndarray], rows: np.ndarray) -> np.ndarray:
        distances = factors[0][rows] @ factors[1]
        distances[np.arange(len(rows)), rows] = np.inf
        return distances

    def _blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[span] for span in spans(len(rows), BLOCK_ELEMENTS // len(self.x)))

    def errors(self, subset: list[int], give_up_at: float = np.inf) -> int:
        """The errors with `subset`, or any count that reaches `give_up_at`."""
        factors, total = self._factors(subset), 0
        for rows in self._blocks(np.argsort(-self.trouble)):
            total += int(self._wrong(self._distances(factors, rows), self.y, self.y[rows])[0].sum())
            if total >= give_up_at:
                break
        return total

    def _alone(self, feature: int) -> int:
        """The errors with one feature, whose nearest values lie beside it in sorted order."""
        values, rows = self.columns[feature], np.arange(len(self.x))
        order = np.argsort(values, kind="stable")
        window = np.argsort(order)[:, None] + np.arange(-self.k - 1, self.k + 2)
        outside = (window < 0) | (window >= len(rows))
        near = order[window.clip(0, len(rows) - 1)]
        distances = np.where(outside | (near == rows[:, None]), np.inf, np.abs(values[near] - values[:, None]))
        by_index = np.argsort(near, axis=1)
        wrong, kth = self._wrong(
            np.take_along_axis(distances, by_index, 1), self.y[np.take_along_axis(near, by_index, 1)], self.y
        )
        for block in self._blocks(
            np.flatnonzero(kth >= distances[:, [0, -1]].min(axis=1))
        ):  # Ties reach past the window.
            full = np.abs(values - values[block, None])
            full[np.arange(len(block)), block] = np.inf
            wrong[block] = self._wrong(full, self.y, self.y[block])[0]
        return int(wrong.sum())

    def errors_adding(self, subset: list[int], features: list[int]) -> np.ndarray:
        """The errors with `subset` and each one of `features`."""
        if not subset:
            return np.array(HOST.map(self._alone, features))
        factors, columns = self._factors(subset), self.columns[features]
        size = min(SHORTLIST + 12 * (self.k - 1), len(self.x) - 1)

        def judge(rows: np.ndarray) -> np.ndarray:
            base = self._distances(factors, rows).astype(np.float32)
            bound = np.partition(base, size, axis=1)[:, size, None]
            near = _first_below(base, bound, size)
            longer = columns.take(near, axis=1)
            longer -= columns[:, rows, None]
            longer *= longer
            longer += np.take_along_axis(base, near, 1)
            wrong, kth = self._wrong(longer, self.y[near], self.y[rows])
            unproved = np.argwhere(kth >= bound[:, 0])
            for feature, row in (block.T for block in self._blocks(unproved)):
                full = columns[feature]
                full -= columns[feature, rows[row], None]
                full *= full
                full += base[row]
                wrong[feature, row] = self._wrong(full, self.y, self.y[rows[row]])[0]
            return wrong

        wrong = np.hstack(HOST.map(judge, self._blocks(np.arange(len(self.x)))))
        self.trouble = self.trouble / 2 + wrong.mean(axis=0)
        return wrong.sum(axis=1)


def _first_below(values: np.ndarray, bound: np.ndarray, size: int) -> np.ndarray:
    """For each row, in rising order, `size` columns that include every one under the row's bound."""
    below = values < bound
    for row in np.flatnonzero(np.count_nonzero(below, axis=1) < size):
        below[row, np.flatnonzero(values[row] == bound[row])[: size - np.count_nonzero(below[row])]] = True
    return np.flatnonzero(below).reshape(len(values), size) % values.shape[1]


def select_features(x: np.ndarray, y: np.ndarray, *, k: int = 1, most: int = 20) -> np.ndarray:
    """The columns, at most `most`, that give the fewest errors, in the order in which they were added.

    Each round adds the best feature, then removes features for as long as that beats every earlier subset of the
    smaller size. Ties go to the lower column, and in the end to the smaller subset.
    """
    judge, most = _Judge(x, y, k), min(most, x.shape[1])
    subset: list[int] = []
    best: dict[int, tuple[int, list[int]]] = {}
    with one_blas_thread():
        while len(subset) < most:
            others = [feature for feature in range(x.shape[1]) if feature not in subset]
            errors = judge.errors_adding(subset, others)
            newest = others[errors.argmin()]
            subset = [*subset, newest]
            if len(subset) not in best or errors.min() < best[len(subset)][0]:
                best[len(subset)] = int(errors.min()), subset
            while len(subset) > 2:
                record = best[len(subset) - 1][0]
                smaller = [
                    [feature for feature in subset if feature != gone] for gone in sorted(subset) if gone != newest
                ]
                errors = np.array(HOST.map(lambda each, limit=record: judge.errors(each, limit), smaller))  # type: ignore[misc]
                if errors.min() >= record:
                    break
                subset = smaller[errors.argmin()]
                best[len(subset)] = int(errors.min()), subset
    return np.array(min(best.values(), key=lambda entry: (entry[0], len(entry[1])))[1])
