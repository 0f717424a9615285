"""Choosing where to compute. No other package asks whether there is a GPU."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from gpucad.backends.base import Backend
from gpucad.backends.cards import Card, NoCard, NoRoom, Obstacle, import_cupy, usable_cards
from gpucad.backends.cpu import HOST, CpuBackend
from gpucad.backends.cuda import CudaBackend, cannot_run
from gpucad.backends.threads import core_count, limit_threads, one_blas_thread
from gpucad.choices import BackendName

if TYPE_CHECKING:
    from gpucad.backends.seats import Seat

__all__ = [
    "HOST",
    "Backend",
    "become_worker",
    "core_count",
    "cuda_obstacle",
    "get_backend",
    "gpu_seats",
    "introduce",
    "limit_threads",
    "one_blas_thread",
]


@dataclass
class _Process:
    """What this process has found out about its GPUs."""

    is_worker: bool = False
    cards: list[Card] = field(default_factory=list)
    seat: "Seat | None" = None
    proved: dict[Card, CudaBackend] = field(default_factory=dict)
    lasting: Obstacle | None = None

    def _card(self, cupy: Any) -> Card:
        self.cards = self.cards or usable_cards(cupy)
        if self.is_worker:
            from gpucad.backends.seats import take_seat

            self.seat = self.seat or take_seat(self.cards, lambda card: CudaBackend(cupy, card).free_bytes())
            return self.seat.card
        current = cupy.cuda.runtime.getDevice()  # A program may have chosen its card.
        return next((card for card in self.cards if card.number == current), self.cards[0])

    def gpu(self) -> CudaBackend | Obstacle:
        """A card is proved by a launch when it is first asked for. One that had no room is tried again."""
        if self.lasting:
            return self.lasting
        try:
            cupy = import_cupy()
            card = self._card(cupy)
            if card not in self.proved:
                self.proved[card] = CudaBackend(cupy, card).proved()
        except Obstacle as obstacle:
            self.lasting = None if isinstance(obstacle, NoRoom) else obstacle.with_traceback(None)
            return obstacle
        return self.proved[card]


_process = _Process()


def become_worker(threads: int) -> None:
    """For one of several processes on a machine: use this many threads, and a GPU only where one has a seat."""
    _process.is_worker = True
    limit_threads(threads)


def cuda_obstacle() -> str | None:
    """Why the CUDA backend cannot run here, or None if it can."""
    return str(gpu) if isinstance(gpu := _process.gpu(), Obstacle) else None


def gpu_seats() -> int:
    """How many workers the machine's GPUs can hold, less the room that this worker found taken. It opens no context."""
    try:
        seats = sum(card.seats for card in usable_cards(import_cupy()))
    except Obstacle:
        return 0
    return seats - (len(_process.seat.held) - 1 if _process.seat else 0)


def get_backend(backend: str | Backend = "auto") -> Backend:
    """`auto` takes the GPU if there is one that works. `cuda` never falls back."""
    if not isinstance(backend, str):
        return backend
    if backend not in list(BackendName):
        raise ValueError(f"backend must be auto, cpu or cuda, not {backend!r}")
    if backend == BackendName.cpu:
        return HOST
    gpu = _process.gpu()
    if not isinstance(gpu, Obstacle):
        return replace(gpu, may_fall_back=backend == BackendName.auto)
    if backend == BackendName.cuda:
        raise cannot_run(str(gpu))
    return HOST if isinstance(gpu, NoCard) else CpuBackend(fallback=str(gpu))


def introduce(backend: Backend, name: str) -> str:
    """A line that says what `get_backend(name)` gave, and why if that is not a GPU."""
    why = backend.fallback or (name == BackendName.auto and backend.name == "cpu" and cuda_obstacle())
    return f"Backend: {backend.name} ({backend.describe()}){f', since {why}' if why else ''}"
