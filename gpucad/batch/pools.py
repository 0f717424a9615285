"""Where calls run: in this machine's processes, or on a dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from gpucad.backends.threads import core_count
from gpucad.batch.isolation import LostError, isolated, stop_children
from gpucad.errors import RefusedError

T = TypeVar("T")
CONNECT_S = 20


@dataclass(frozen=True)
class Pool:
    executor: Executor
    in_flight: Callable[[], int]
    timeout_s: float
    threads: int = 1

    def run(self, function: Callable[[T], Any], items: Iterable[T]) -> Iterator[tuple[T, Any]]:
        """Each item with its result, or with a `LostError`, as they finish. Only a few are drawn from `items` ahead."""
        pending: dict[Future[Any], T] = {}

        def finished() -> Iterator[tuple[T, Any]]:
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                error = future.exception()
                lost = (
                    error
                    if isinstance(error, LostError)
                    else LostError(f"its worker was lost ({type(error).__name__})")
                )
                yield pending.pop(future), lost if error else future.result()

        for item in items:
            pending[self.executor.submit(isolated, function, (item,), self.timeout_s, self.threads)] = item
            while len(pending) >= self.in_flight():
                yield from finished()
        while pending:
            yield from finished()


@contextmanager
def local_pool(workers: int | None, timeout_s: float) -> Iterator[Pool]:
    count = workers or core_count()
    executor = ThreadPoolExecutor(count)
    try:
        yield Pool(executor, lambda: 2 * count, timeout_s, max(core_count() // count, 1))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        stop_children()


@contextmanager
def cluster_pool(address: str, timeout_s: float) -> Iterator[Pool]:
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError):
        raise RefusedError(f"{address}: no dask scheduler answers there. Start one with `dask scheduler`.") from None
    with client:
        yield Pool(client.get_executor(pure=False), lambda: 2 * max(sum(client.nthreads().values()), 1), timeout_s)
