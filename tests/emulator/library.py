"""The part of `cupy` that gpucad may use, and `cupyx.scipy.ndimage` and `cucim.skimage` beside it."""

from importlib.machinery import ModuleSpec
from time import perf_counter
from types import ModuleType

import numpy as np
import skimage
from scipy import ndimage

from emulator.arrays import DeviceArray, lift, operation, ufunc
from emulator.costs import KNOWN
from emulator.fusion import fuse
from emulator.ledger import LEDGER
from emulator.modules import RawModule
from emulator.runtime import Machine


def _asarray(array):
    if isinstance(array, DeviceArray):
        return array
    started, array = perf_counter(), np.asarray(array)
    if not (array.flags.c_contiguous or array.flags.f_contiguous):  # CuPy packs these on the host first.
        array, started = np.ascontiguousarray(array), perf_counter()
    LEDGER.charge(1)
    LEDGER.uploads.append((array.nbytes, array.dtype))
    copy = lift(array.copy("K"))
    LEDGER.seconds += perf_counter() - started
    return copy


def _asnumpy(array):
    return array.get() if isinstance(array, DeviceArray) else np.asarray(array)


def _empty(shape, dtype=float):
    started, junk = perf_counter(), np.empty(shape, dtype)
    junk.reshape(-1).view(np.uint8).fill(0x5A)
    array = lift(junk)
    LEDGER.seconds += perf_counter() - started
    return array


def _ascontiguousarray(array, dtype=None):
    if array.memory.flags.c_contiguous and (dtype is None or array.memory.dtype == dtype):
        return array
    return operation("ascontiguousarray", np.ascontiguousarray)(array, dtype)


def emulated_cupy(**machine):
    """`machine` says what cards there are, as `Machine` takes it."""
    cupy = ModuleType("cupy")
    vars(cupy).update(
        {name: operation(name, getattr(np, name), recorded_as=name) for name in KNOWN if hasattr(np, name)}
    )
    vars(cupy).update({name: ufunc(value) for name, value in vars(np).items() if isinstance(value, np.ufunc)})
    cuda = Machine(**machine)
    vars(cupy).update(
        __version__="emulated",
        ndarray=DeviceArray,
        uint8=np.uint8,
        asarray=_asarray,
        asnumpy=_asnumpy,
        empty=_empty,
        ascontiguousarray=_ascontiguousarray,
        fuse=fuse,
        RawModule=RawModule,
        cuda=cuda,
        get_default_memory_pool=lambda: cuda.pool,
    )
    return cupy


class Lifted:
    """A host module whose functions take and give device arrays only."""

    def __init__(self, module, name):
        self._module, self._name = module, name

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return Lifted(getattr(self._module, name), f"{self._name}.{name}")

    def __call__(self, *arguments, **keywords):
        return operation(self._name, self._module, recorded_as=self._name)(*arguments, **keywords)


def emulated_modules(**machine):
    """What to put in `sys.modules`."""
    modules = {
        "cupy": emulated_cupy(**machine),
        "cupyx.scipy.ndimage": Lifted(ndimage, "cupyx.scipy.ndimage"),
        "cucim.skimage": Lifted(skimage, "cucim.skimage"),
        "cucim": ModuleType("cucim"),
    }
    modules["cucim"].__spec__ = ModuleSpec("cucim", None)
    return modules
