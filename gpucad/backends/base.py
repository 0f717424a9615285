"""What a pipeline may ask of a backend."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import numpy as np

from gpucad.backends.tables import Array, Boxes, Lattice, Runs, Statistics

T = TypeVar("T")


class Estimators(Protocol):
    """The classifiers that scikit-learn and cuML both provide."""

    NearestNeighbors: Any
    SVC: Any


class Backend(Protocol):
    """An `Array` is one of the backend's own. Operations take and give those, and volumes are int16 [z, y, x]."""

    name: str
    fallback: str | None
    """Why this is the CPU, where `auto` found a GPU and it failed."""

    # Libraries

    xp: Any
    """NumPy or CuPy."""

    @property
    def ndimage(self) -> Any:
        """SciPy's or cupyx's."""

    @property
    def skimage(self) -> Any:
        """scikit-image, or cuCIM's."""

    @property
    def learner(self) -> "Backend":
        """Where k-NN searches and SVM fits run: here, unless that needs cuML and it is not installed."""

    def estimators(self) -> Estimators: ...

    def describe(self) -> str: ...

    # Moving arrays

    def upload(self, array: Array) -> Array:
        """A NumPy or CuPy array as one of this backend's, copied only if it must be."""

    def constant(self, array: np.ndarray) -> Array:
        """`upload` for an array that never changes, such as a model's. It is copied once, for as long as it lives."""

    def to_host(self, array: Array) -> np.ndarray:
        """On a GPU this waits for all earlier work, so a pipeline does it seldom."""

    # Running work

    def run(self, work: Callable[["Backend"], T]) -> T:
        """`work(self)`. If the GPU fails, `auto` does the work again on the CPU, and `cuda` raises `BackendError`."""

    def elementwise(self, formula: Callable[..., T], *arguments: Array | float) -> T:
        """`formula(xp, *arguments)`, which a GPU runs as one kernel.

        It may use operators, `astype`, and `xp`'s ufuncs, `where` and `clip`. It cannot index or reduce, and each
        result must have the shape that all the arguments broadcast to.
        """

    def chunks(self, rows: int, row_bytes: int) -> list[slice]:
        """Rows in portions: small enough for a CPU's cache, or as few as a GPU's memory allows. Never none."""

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Run independent pieces of array work in the way that suits the hardware."""

    def elapsed(self, call: Callable[[], Any]) -> float:
        """Seconds from the start of `call` until the device has finished all that it asked for."""

    # The custom operations, which exist twice. Their NumPy twins, in cpu_*.py, say what each does.

    def label(self, volume: Array, threshold: int) -> Runs: ...

    def statistics(self, volume: Array, runs: Runs) -> tuple[Statistics, Statistics]: ...

    def integral_volume(self, volume: Array) -> Array: ...

    def box_features(self, integral: Array, shape: tuple[int, ...], index: Array, boxes: Boxes) -> Array: ...

    def sample(self, lattice: Lattice, anchors: Array, offsets: Array) -> Array: ...

    def regress(self, lattice: Lattice, anchors: Array, offsets: Array, table: Array, weights: Array) -> Array: ...

    def sample_sections(self, volume: Array, planes: Array, rays: int) -> Array: ...

    def neighbours(self, index: Array, shape: tuple[int, ...]) -> Array: ...

    def roots(self, links: Array) -> Array: ...

    def totals(self, group: Array, values: Array, groups: int) -> Array: ...
