"""Running independent jobs on every core."""

from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

from gpucad.backends import HOST, limit_threads

T = TypeVar("T")


def _alone(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    limit_threads(1)
    return function(*arguments)


def in_processes(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> list[T]:
    with ProcessPoolExecutor(HOST.threads, get_context("spawn")) as pool:
        return [job.result() for job in [pool.submit(_alone, function, arguments) for arguments in jobs]]
