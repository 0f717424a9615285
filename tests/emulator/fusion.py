"""A stand-in for ``cupy.fuse``: one operation, in which only elementwise work is allowed."""

from time import perf_counter

import numpy as np

from emulator.arrays import DeviceArray, lift, lower
from emulator.ledger import LEDGER


def fuse(kernel_name):
    def decorate(function):
        def fused(*arguments):
            started, before = perf_counter(), (LEDGER.operations, LEDGER.launches, LEDGER.seconds)
            if not all(isinstance(value, DeviceArray | int | float | np.generic) for value in arguments):
                raise TypeError(f"{kernel_name}: a fused function takes device arrays and scalars")
            shape = np.broadcast_shapes(*map(np.shape, lower(arguments)))
            result = function(*(Elements(a.memory) if isinstance(a, DeviceArray) else a for a in arguments))
            arrays = lower(result if isinstance(result, tuple) else () if result is None else (result,))
            if any(array.shape != shape for array in arrays):
                raise ValueError(f"{kernel_name}: CuPy would give every result the shape {shape}")
            lifted = lift([np.ascontiguousarray(array) for array in arrays])
            is_single = isinstance(result, DeviceArray)
            del result, arrays
            LEDGER.operations, LEDGER.launches = before[0] + 1, before[1] + 1
            LEDGER.seconds = before[2] + perf_counter() - started
            return lifted[0] if is_single else lifted or None

        return fused

    return decorate


class Elements(DeviceArray):
    """An argument as a fused function sees it."""

    __slots__ = ()

    def __getitem__(self, key):
        raise TypeError("A fused function cannot index")

    def __bool__(self):
        raise TypeError("A fused function cannot branch on an array")
