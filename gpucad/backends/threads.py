"""Spreading NumPy work, which releases the interpreter lock, over the cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

T = TypeVar("T")
R = TypeVar("R")
_limit = 8
"""Beyond this many, threads mostly wait for the interpreter lock and for memory."""


def limit_threads(count: int) -> None:
    """For a process of our own that shares the cores with others."""
    global _limit
    threadpool_limits(max(count, 1))
    _limit = max(count, 1)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return min(core_count(), _limit)


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's threads spin while they wait for each other, so one that loses its core stalls them all. Ours sleep.

    Only a call that lowered a setting puts it back. So the caller's own survive calls that overlap, whether a library
    keeps one setting for the process or one for each thread.
    """
    lowered = [(library, count) for library in _blas_libraries() if (count := library.get_num_threads() or 1) > 1]
    for library, _ in lowered:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in lowered:
            library.set_num_threads(count)


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, in order, on several threads."""
    work = list(items)
    threads = min(thread_count(), len(work))
    if threads <= 1:
        return [function(item) for item in work]
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(one_blas_thread()(function), work))
