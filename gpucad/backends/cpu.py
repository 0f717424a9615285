"""The NumPy backend: the reference, and what runs without a GPU."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from gpucad.backends import cpu_boxes, cpu_label, cpu_sampling, cpu_sparse
from gpucad.backends.base import Backend, Estimators
from gpucad.backends.tables import Array
from gpucad.backends.threads import thread_count, thread_map
from gpucad.geometry import spans

T = TypeVar("T")
CHUNK_BYTES = 1 << 20
"""About a core's level-2 cache."""


@dataclass
class CpuBackend:
    fallback: str | None = None

    name = "cpu"
    xp: Any = np
    map = staticmethod(thread_map)
    label = staticmethod(cpu_label.label)
    statistics = staticmethod(cpu_label.statistics)
    integral_volume = staticmethod(cpu_boxes.integral_volume)
    box_features = staticmethod(cpu_boxes.box_features)
    sample = staticmethod(cpu_sampling.sample)
    regress = staticmethod(cpu_sampling.regress)
    sample_sections = staticmethod(cpu_sampling.sample_sections)
    neighbours = staticmethod(cpu_sparse.neighbours)
    roots = staticmethod(cpu_sparse.roots)
    totals = staticmethod(cpu_sparse.totals)

    @property
    def ndimage(self) -> Any:
        return import_module("scipy.ndimage")

    @property
    def skimage(self) -> Any:
        return import_module("skimage")

    @property
    def learner(self) -> Backend:
        return self

    @property
    def threads(self) -> int:
        """How many `map` uses."""
        return thread_count()

    def estimators(self) -> Estimators:
        from sklearn.neighbors import NearestNeighbors
        from sklearn.svm import SVC

        return SimpleNamespace(NearestNeighbors=NearestNeighbors, SVC=SVC)

    def describe(self) -> str:
        return f"NumPy {np.__version__} on {self.threads} threads"

    def to_host(self, array: Array) -> np.ndarray:
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    upload = constant = to_host

    def run(self, work: Callable[[Backend], T]) -> T:
        return work(self)

    def elementwise(self, formula: Callable[..., T], *arguments: Array | float) -> T:
        return formula(np, *arguments)

    def chunks(self, rows: int, row_bytes: int) -> list[slice]:
        return spans(max(rows, 1), CHUNK_BYTES // max(row_bytes, 1))

    def elapsed(self, call: Callable[[], Any]) -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started


HOST = CpuBackend()
"""For work that stays on the host whichever backend was chosen."""
