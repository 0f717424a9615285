"""Spreading NumPy work, which releases the interpreter lock, over the cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_limit = 8


def limit_threads(count: int) -> None:
    """For a process that shares the cores with others."""
    from threadpoolctl import threadpool_limits

    global _limit
    threadpool_limits(max(count, 1))
    _limit = max(count, 1)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return min(core_count(), _limit)


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, in order, on several threads."""
    work = list(items)
    threads = min(thread_count(), len(work))
    if threads <= 1:
        return [function(item) for item in work]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, work))


def spans(total: int, step: int) -> list[slice]:
    """Cut `range(total)` into slices of at most `step`."""
    step = max(step, 1)
    return [slice(low, min(low + step, total)) for low in range(0, total, step)]
