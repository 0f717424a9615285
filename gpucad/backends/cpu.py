"""The NumPy and SciPy backend: the reference for every kernel, and the fast path without a GPU."""

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpucad.backends import cpu_boxes, cpu_label, cpu_sections
from gpucad.backends.base import Estimators
from gpucad.backends.tables import Array
from gpucad.backends.threads import thread_count, thread_map


class CpuBackend:
    name = "cpu"
    xp: Any = np
    map = staticmethod(thread_map)
    label = staticmethod(cpu_label.label)
    statistics = staticmethod(cpu_label.statistics)
    integral_volume = staticmethod(cpu_boxes.integral_volume)
    box_features = staticmethod(cpu_boxes.box_features)
    sample_sections = staticmethod(cpu_sections.sample_sections)

    def describe(self) -> str:
        return f"NumPy {np.__version__} on {thread_count()} threads"

    def to_host(self, array: Array) -> np.ndarray:
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    upload = to_host

    def elapsed(self, call: Callable[[], Any]) -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    def estimators(self) -> Estimators:
        from sklearn.neighbors import NearestNeighbors
        from sklearn.svm import SVC

        return SimpleNamespace(NearestNeighbors=NearestNeighbors, SVC=SVC)
