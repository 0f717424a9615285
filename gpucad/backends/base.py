"""What a pipeline may ask of a backend."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from gpucad.backends.tables import Array, Boxes, Runs, Statistics


class Estimators(Protocol):
    """The classifiers that scikit-learn and cuML both provide."""

    NearestNeighbors: Any
    SVC: Any


class Backend(Protocol):
    """Volumes are int16 [z, y, x] and stay on the backend. The NumPy twins document each operation."""

    name: str
    xp: Any

    def describe(self) -> str: ...

    def upload(self, array: Array) -> Array:
        """A NumPy or CuPy array as one of this backend's, copied only if it must be."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Run independent pieces of array work in the way that suits the hardware."""

    def elapsed(self, call: Callable[[], Any]) -> float:
        """Seconds from the start of `call` until the device has finished all that it asked for."""

    def estimators(self) -> Estimators: ...

    def label(self, volume: Array, threshold: int) -> Runs: ...

    def statistics(self, volume: Array, runs: Runs) -> tuple[Statistics, Statistics]: ...

    def integral_volume(self, volume: Array) -> Array: ...

    def box_features(
        self, integral: Array, shape: tuple[int, ...], points_zyx: np.ndarray, boxes: Boxes
    ) -> np.ndarray: ...

    def sample_sections(self, volume: Array, planes: np.ndarray, rays: int) -> np.ndarray: ...
