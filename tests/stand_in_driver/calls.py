"""CUDA's runtime calls, on the host's memory. CuPy finds them through capsules, which are pointed here."""

import ctypes
from collections import Counter

from cupy_backends.cuda.api import driver, runtime

COUNTS = Counter()
WORD, INT, OBJECT = ctypes.c_ssize_t, ctypes.c_int, ctypes.py_object
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
MEMORY = 80 << 30
PROPERTIES = {"name": b"stand-in card", "uuid": b"stand-in", "major": 9, "minor": 0, "warpSize": 32}
PROPERTIES |= {"totalGlobalMem": MEMORY, "computeMode": 0}
MAX_THREADS, WARP_SIZE, MULTIPROCESSORS, CAPABILITY_MAJOR = 1, 10, 16, 75
ATTRIBUTES = {MAX_THREADS: 1024, WARP_SIZE: 32, MULTIPROCESSORS: 132, CAPABILITY_MAJOR: 9}
_callbacks, _libc = [], ctypes.CDLL(None)
_libc.aligned_alloc.restype, _libc.aligned_alloc.argtypes, _libc.free.argtypes = WORD, (WORD, WORD), (WORD,)
ctypes.pythonapi.PyCapsule_SetPointer.argtypes = OBJECT, ctypes.c_void_p


def replace(module, names, function, result=OBJECT, *parameters):
    """For callers in Python and in C alike. Arguments past `parameters` are ignored."""
    _callbacks.append(callback := ctypes.PYFUNCTYPE(result, *parameters)(function))
    for name in names.split():
        ctypes.pythonapi.PyCapsule_SetPointer(module.__pyx_capi__[name], ctypes.cast(callback, ctypes.c_void_p))
        setattr(module, name, lambda *arguments: function(*arguments[: len(parameters)]))


def _allocate(size):
    address = _libc.aligned_alloc(512, -(-size // 512) * 512)
    return ctypes.memset(address, 0x5A, size)


def _copy(target, source, size, kind):
    ctypes.memmove(target, source, size)
    COUNTS["synchronisations" if kind == DEVICE_TO_HOST else "launches"] += 1


def _fill(target, value, size):
    ctypes.memset(target, value, size)
    COUNTS["launches"] += 1


def install():
    idle = "setDevice eventDestroy eventRecord eventSynchronize streamDestroy streamSynchronize deviceSynchronize"
    replace(runtime, f"{idle} streamWaitEvent _ensure_context", lambda: None)
    replace(runtime, "eventQuery streamQuery", lambda: 0)
    replace(runtime, "getDevice streamIsCapturing pointerGetMemoryType", lambda: 0, INT)
    replace(runtime, "getDeviceCount eventCreate eventCreateWithFlags", lambda: 1, WORD)
    replace(runtime, "driverGetVersion runtimeGetVersion", lambda: 13000, INT)
    replace(runtime, "getDeviceProperties", lambda: PROPERTIES)
    replace(runtime, "deviceGetAttribute", lambda name: ATTRIBUTES.get(name, 0), INT, INT)
    replace(runtime, "memGetInfo", lambda: (MEMORY, MEMORY))
    replace(runtime, "malloc hostAlloc", _allocate, WORD, WORD)
    replace(runtime, "free freeHost", _libc.free, OBJECT, WORD)
    replace(runtime, "memcpy memcpyAsync", _copy, OBJECT, WORD, WORD, WORD, INT)
    replace(runtime, "memset memsetAsync", _fill, OBJECT, WORD, INT, WORD)
    replace(driver, "moduleUnload funcSetAttribute", lambda: None)
    replace(driver, "ctxGetCurrent", lambda: 1, WORD)
    replace(driver, "funcGetAttribute", lambda: 1024, INT)
