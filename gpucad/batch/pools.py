"""Where calls run: in this machine's processes, or on a dask cluster."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from gpucad.backends import core_count, get_backend, gpu_seats, introduce
from gpucad.batch.isolation import LostError, isolated, stop_children
from gpucad.choices import BackendName
from gpucad.errors import BackendError, RefusedError

T = TypeVar("T")
PROVE_S = 120
CONNECT_S = 20
"""For a scheduler to answer at first. One that was started along with the batch needs a few seconds."""
PATIENCE_S = 45
"""For a first worker, a new one after the last has gone, or a silent scheduler. It is long enough for a job step to
start its workers, and with start-up it tells a user who has none within a minute."""
LOOK_EVERY_S = 0.25
"""While no call finishes, how often a pool is checked for a failure or for more room."""


class ClusterError(RefusedError):
    """The cluster cannot be reached or has no workers. No scan is at fault, and what has finished is sound."""


@dataclass(frozen=True)
class Pool:
    executor: Executor
    in_flight: Callable[[], int]
    timeout_s: float
    threads: int = 1
    failure: Callable[[], str | None] = lambda: None
    """Why no more calls will finish, once that is so."""

    def run(self, function: Callable[[T], Any], items: Iterable[T]) -> Iterator[tuple[T, Any]]:
        """Each item with its result, or with a `LostError`, as they finish. Only a few are drawn from `items` ahead.

        If the cluster fails, `ClusterError` follows the results that had arrived.
        """
        pending: dict[Future[Any], T] = {}

        def finished() -> Iterator[tuple[T, Any]]:
            failure = self.failure()  # Read first, so that every result from before it is still handed on.
            for future in wait(pending, 0 if failure else LOOK_EVERY_S, FIRST_COMPLETED).done:
                error = future.exception()
                lost = (
                    error
                    if isinstance(error, LostError)
                    else LostError(f"its worker was lost ({type(error).__name__})")
                )
                yield pending.pop(future), lost if error else future.result()
            if failure and pending:
                raise ClusterError(failure)

        for item in items:
            pending[self.executor.submit(isolated, function, (item,), self.timeout_s, self.threads)] = item
            while len(pending) >= self.in_flight():
                yield from finished()
        while pending:
            yield from finished()


def _as_a_worker_sees_it(name: str) -> tuple[str, int] | BackendError:
    try:
        return introduce(get_backend(name), name), gpu_seats()
    except BackendError as error:
        return error


def plan_workers(backend: BackendName, workers: int | None, timeout_s: float) -> tuple[str, int]:
    """What the workers will compute on, and how many to start. Raises `BackendError` if `cuda` cannot run.

    `auto` keeps them all, since those that find no seat on a GPU use the CPU.
    """
    count = workers or core_count()
    if backend == BackendName.cpu or not gpu_seats():
        return introduce(get_backend(backend), backend), count
    try:  # A child proves the card, so that this process holds no context all through the run.
        seen = isolated(_as_a_worker_sees_it, (backend,), max(timeout_s, PROVE_S), max(core_count() // count, 1))
    except LostError as error:
        raise BackendError(f"The GPU could not be tried: {error}. Use the cpu backend.") from None
    finally:
        stop_children()
    if isinstance(seen, BackendError):
        raise seen
    return seen[0], min(count, seen[1]) if backend == BackendName.cuda else count


@contextmanager
def local_pool(workers: int | None, timeout_s: float) -> Iterator[Pool]:
    count = workers or core_count()
    executor = ThreadPoolExecutor(count)
    try:
        yield Pool(executor, lambda: 2 * count, timeout_s, max(core_count() // count, 1))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        stop_children()


def _chosen_wait_s(variable: str) -> float | None:
    if not (text := os.environ.get(variable)):
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ClusterError(f"{variable} is {text!r}, which is not a number of seconds. Set it to one, such as 600.")


@contextmanager
def cluster_pool(address: str, timeout_s: float) -> Iterator[Pool]:
    from gpucad.batch.cluster import WAIT_VARIABLE, Cluster

    wait_s = _chosen_wait_s(WAIT_VARIABLE)
    with Cluster(address, wait_s or CONNECT_S, wait_s or PATIENCE_S) as cluster:
        if cluster.failure:
            raise ClusterError(cluster.failure)
        yield Pool(cluster, lambda: 2 * max(cluster.threads, 1), timeout_s, failure=lambda: cluster.failure)
