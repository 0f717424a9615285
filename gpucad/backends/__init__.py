"""Choosing where to compute. No other package asks whether there is a GPU."""

from functools import cache

from gpucad.backends.base import Backend
from gpucad.backends.cpu import CpuBackend
from gpucad.backends.cuda import CudaBackend
from gpucad.backends.threads import limit_threads
from gpucad.errors import BackendError

__all__ = ["Backend", "cuda_obstacle", "get_backend", "share_machine"]

_slot: int | None = None


def share_machine(slot: int, threads: int) -> None:
    """For worker number `slot` of several: use this many threads, and take the machine's GPUs in turn."""
    global _slot
    _slot = slot
    limit_threads(threads)


@cache
def cuda_obstacle() -> str | None:
    """Why the CUDA backend cannot run here, or None if it can."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return "CuPy is not installed (it comes with gpucad's cuda12 and cuda13 extras)"
        return "CuPy is installed but does not load; check that it matches the CUDA version"
    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "CuPy finds no GPU"
    except RuntimeError as error:
        return f"CuPy finds no usable GPU ({error})"


@cache
def _named(name: str) -> Backend:
    if name == "cpu" or (name == "auto" and cuda_obstacle()):
        return CpuBackend()
    if name not in ("auto", "cuda"):
        raise ValueError(f"backend must be auto, cpu or cuda, not {name!r}")
    if obstacle := cuda_obstacle():
        raise BackendError(f"The cuda backend cannot run: {obstacle}. Use the cpu backend, or run `gpucad doctor`.")
    import cupy

    if _slot is not None:
        cupy.cuda.Device(_slot % cupy.cuda.runtime.getDeviceCount()).use()
    return CudaBackend(cupy)


def get_backend(backend: str | Backend = "auto") -> Backend:
    """`auto` takes the GPU if there is one. `cuda` never falls back."""
    return _named(backend) if isinstance(backend, str) else backend
