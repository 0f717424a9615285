"""The CuPy backend: its libraries, its transfers, and what it does when the card fails."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Self, TypeVar

import numpy as np

from gpucad.backends.base import Backend, Estimators
from gpucad.backends.cards import Card, NoRoom, Obstacle
from gpucad.backends.cpu import HOST, CpuBackend
from gpucad.backends.cuda_kernels import Kernels
from gpucad.backends.tables import Array
from gpucad.errors import BackendError
from gpucad.geometry import spans

T = TypeVar("T")
CHUNK_BYTES = 256 << 20
"""Enough to take a usual scan in one piece, and little enough for several workers to share a small card."""
MIN_FREE_BYTES = 256 << 20
"""With less, not even a usual scan and its working copies would fit."""


def cannot_run(cause: str) -> BackendError:
    return BackendError(f"The cuda backend cannot run: {cause}. Use the cpu backend, or run `gpucad doctor`.")


def _obstacle(error: Exception, card: Card) -> Obstacle:
    text = " ".join(str(error).split())[:160]
    if isinstance(error, MemoryError) or "out of memory" in text.lower() or "ALLOC_FAILED" in text:
        return NoRoom(f"the {card.name} ran out of memory ({text})")
    return Obstacle(f"the {card.name} failed ({text})")


def _is_of_the_gpu(error: Exception) -> bool:
    """Every library under CuPy has error classes of its own. cuML raises a plain MemoryError."""
    return isinstance(error, MemoryError) or type(error).__module__.startswith("cupy")


@dataclass(frozen=True)
class OnHost:
    """A module of the host's whose functions take and give device arrays, by copying."""

    module: Any
    xp: Any

    def __getattr__(self, name: str) -> "OnHost":
        return OnHost(getattr(self.module, name), self.xp)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        def lowered(value: Any) -> Any:
            return value.get() if isinstance(value, self.xp.ndarray) else value

        def raised(value: Any) -> Any:
            return self.xp.asarray(value) if isinstance(value, np.ndarray) else value

        result = self.module(*map(lowered, arguments), **{name: lowered(value) for name, value in keywords.items()})
        return tuple(map(raised, result)) if isinstance(result, tuple) else raised(result)


@dataclass
class CudaBackend(Kernels):
    card: Card
    may_fall_back: bool = False
    _constants: dict[int, Array] = field(default_factory=dict)
    _fused: dict[Callable[..., Any], Any] = field(default_factory=dict)

    name = "cuda"
    fallback: str | None = None

    @property
    def ndimage(self) -> Any:
        return import_module("cupyx.scipy.ndimage")

    @property
    def skimage(self) -> Any:
        """cuCIM has no build for Windows. There, scikit-image does the work on the host."""
        return import_module("cucim.skimage") if find_spec("cucim") else OnHost(HOST.skimage, self.xp)

    @property
    def learner(self) -> Backend:
        return self if find_spec("cuml") else HOST

    def estimators(self) -> Estimators:
        from cuml.neighbors import NearestNeighbors
        from cuml.svm import SVC

        return SimpleNamespace(NearestNeighbors=NearestNeighbors, SVC=SVC)

    def describe(self) -> str:
        return f"CuPy {self.xp.__version__} on {self.card.name}"

    def upload(self, array: Array) -> Array:
        return self.xp.asarray(array)

    def constant(self, array: np.ndarray) -> Array:
        if id(array) not in self._constants:
            self._constants[id(array)] = self.xp.asarray(np.ascontiguousarray(array))
            weakref.finalize(array, self._constants.pop, id(array), None)
        return self._constants[id(array)]

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def free_bytes(self) -> int:
        """0 where not even a context fits."""
        try:
            self.xp.cuda.Device(self.card.number).use()
            return int(self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes())
        except RuntimeError as error:
            if isinstance(obstacle := _obstacle(error, self.card), NoRoom):
                return 0
            raise obstacle from None

    def proved(self) -> Self:
        """Compile and launch a kernel, and a product in cuBLAS. Raises `Obstacle` if the card cannot do them."""
        if (free := self.free_bytes()) < MIN_FREE_BYTES:
            raise NoRoom(f"the {self.card.name} is full, with {free >> 20} MiB free")
        try:
            table = self.neighbours(self.upload(np.array([0, 1])), (1, 1, 2)).astype(np.float64)
            is_right = self.to_host(table[:1] @ table[:1].T).item() == 1 + 2 * 2 + 2 * 2
        except Exception as error:  # A missing library, header or driver feature can raise anything.
            raise _obstacle(error, self.card) from None
        if not is_right:
            raise Obstacle(f"the {self.card.name} gave a wrong answer to a test")
        return self

    def run(self, work: Callable[[Backend], T]) -> T:
        try:
            with self.xp.cuda.Device(self.card.number):  # The current card is each thread's own.
                return work(self)
        except Exception as error:
            if not _is_of_the_gpu(error):
                raise
            cause = str(_obstacle(error, self.card))
        # The error held the failed work's arrays. Other processes can now have their memory.
        with suppress(RuntimeError):
            self.xp.get_default_memory_pool().free_all_blocks()
        if not self.may_fall_back:
            raise cannot_run(cause)
        return work(CpuBackend(fallback=cause))

    def elementwise(self, formula: Callable[..., T], *arguments: Array | float) -> T:
        if formula not in self._fused:
            self._fused[formula] = self.xp.fuse(kernel_name=formula.__name__.strip("_"))(partial(formula, self.xp))
        return self._fused[formula](*arguments)

    def chunks(self, rows: int, row_bytes: int) -> list[slice]:
        return spans(max(rows, 1), CHUNK_BYTES // max(row_bytes, 1))

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return [function(item) for item in items]

    def elapsed(self, call: Callable[[], Any]) -> float:
        start, end = self.xp.cuda.Event(), self.xp.cuda.Event()
        self.xp.cuda.Stream.null.synchronize()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(self.xp.cuda.get_elapsed_time(start, end)) / 1000
