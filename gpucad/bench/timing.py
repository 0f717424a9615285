"""Timing one call, on the CPU's clock or the GPU's."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend

BUDGET_S, MAX_RUNS, ONCE_FROM_S = 0.6, 25, 2.5


@dataclass(frozen=True)
class Timing:
    median_s: float
    spread_s: float | None
    """Between the quartiles."""
    runs: int


def time_call(call: Callable[[], Any], backend: Backend) -> Timing:
    """After a run that warms up. One that takes seconds needs no warming, and that run is then the only one."""
    times = [backend.elapsed(call)]
    if times[0] < ONCE_FROM_S or backend.name != "cpu":  # A GPU's first run compiles.
        times, started = [], time.perf_counter()
        while len(times) < 3 or (len(times) < MAX_RUNS and time.perf_counter() - started < BUDGET_S):
            times.append(backend.elapsed(call))
    low, median, high = np.percentile(times, [25, 50, 75]).tolist()
    return Timing(median, high - low if len(times) > 1 else None, len(times))


def peak_bytes(call: Callable[[], Any], backend: Backend) -> int:
    """The most memory that the call holds beyond its input: NumPy's on the CPU, and CuPy's pool on a GPU."""
    if backend.name != "cpu":
        pool = backend.xp.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        call()
        return int(pool.total_bytes() - before)
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def copy_rate(backend: Backend) -> float:
    """Bytes read and written a second by a plain copy that is too large for any cache."""
    source, target = backend.xp.ones((2, 1 << 27), np.uint8)
    return 2 * source.nbytes / time_call(lambda: backend.xp.copyto(target, source), backend).median_s
