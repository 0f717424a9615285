"""Runs the CUDA backend on the CPU: the same kernels and launch code, on arrays as strict as CuPy's.

It finds logic and indexing errors. It is not a GPU: it misses races between blocks, and says nothing of speed.
"""

import inspect
from types import SimpleNamespace

import numpy as np

from emulator.arrays import COUNTS, DeviceArray, lifted
from emulator.modules import RawModule
from gpucad.backends.cuda import CudaBackend


class EmulatedCupy:
    """The part of `cupy` that is asked for. `calls` records each function with its keywords."""

    __version__ = "emulated"
    RawModule = RawModule
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(getDevice=lambda: 0, getDeviceProperties=lambda _: {"name": b"no GPU"})
    )

    def __init__(self):
        self.calls = set()

    def asarray(self, array, dtype=None):
        if isinstance(array, DeviceArray):
            return DeviceArray(np.asarray(array.memory, dtype))
        array = np.array(array, dtype, order="C")
        COUNTS.update(uploads=1, bytes_up=array.nbytes)
        return DeviceArray(array)

    def asnumpy(self, array):
        return array.get() if isinstance(array, DeviceArray) else np.asarray(array)

    def empty(self, shape, dtype=float):
        junk = np.empty(shape, dtype)
        junk.reshape(-1).view(np.uint8).fill(0x5A)
        return DeviceArray(junk)

    def __getattr__(self, name):
        function = getattr(np, name)
        if inspect.isclass(function):
            return function

        def call(*args, **keywords):
            self.calls.add((name, tuple(keywords)))
            return lifted(function, args, keywords)

        return call


def emulated_backend():
    return CudaBackend(EmulatedCupy())
