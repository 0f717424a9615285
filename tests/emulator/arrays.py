"""An array that, like CuPy's, refuses to mix with host arrays or to become one unasked."""

import operator
from time import perf_counter
from types import SimpleNamespace

import numpy as np

from emulator.costs import KNOWN, cost, indexing_cost
from emulator.ledger import LEDGER
from emulator.rounding import as_on_a_gpu

ATOMIC_TYPES = (np.int32, np.int64, np.uint32, np.uint64, np.float32, np.float64)
LARGE_BYTES = 1 << 16
USED = set()
"""Each function, or ".method", that has been called, with its keywords."""


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    largest = float("inf")
    """A larger array cannot be allocated."""


class _Allocation:
    """Owns a large array. The time that the operating system takes to unmap it is the device's: CuPy has a pool."""

    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__

    def __del__(self):
        started = perf_counter()
        del self.array
        LEDGER.seconds += perf_counter() - started


def lower(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'> among device arrays")
    return type(value)(map(lower, value)) if type(value) in (list, tuple) else value


def lift(value):
    if isinstance(value, np.ndarray | np.generic):
        if value.nbytes > Memory.largest:
            raise OutOfMemoryError(f"Out of memory allocating {value.nbytes:,} bytes.")
        return DeviceArray(np.asarray(_Allocation(value) if value.nbytes > LARGE_BYTES else value))
    return tuple(map(lift, value)) if isinstance(value, tuple | list) else value


def operation(name, function, *, recorded_as=None):
    """One of CuPy's operations, done by NumPy. Unless it only makes a view, its time is the device's."""

    def work(arguments, keywords):
        if recorded_as:
            USED.add((recorded_as, *keywords))
        arguments, keywords = lower(arguments), {key: lower(value) for key, value in keywords.items()}
        result = as_on_a_gpu(name, function, arguments, keywords)
        launches, synchronisations = cost(name, arguments, result)
        if launches and result is not keywords.get("out", arguments[0]) and np.ndim(result) > 1:
            result = np.ascontiguousarray(result)  # NumPy keeps its inputs' order, and CuPy's kernels write in C order.
        LEDGER.charge(launches, synchronisations)
        return lift(result), launches

    def call(*arguments, **keywords):
        started = perf_counter()
        result, launches = work(arguments, keywords)
        if launches:
            LEDGER.seconds += perf_counter() - started
        return result

    return call


def _index(key):
    """CuPy would upload a host array or a list here, silently and each time."""
    parts = key if type(key) is tuple else (key,)
    if any(isinstance(part, list | np.ndarray) for part in parts):
        raise TypeError("Index a device array with device arrays")
    return lower(key)


class DeviceArray:
    __slots__ = ("memory",)
    __array_ufunc__ = None
    __cuda_array_interface__ = None
    __hash__ = None

    def __init__(self, memory):
        self.memory = memory

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self):
        started = perf_counter()
        LEDGER.charge(not self.memory.flags.c_contiguous, 1)
        LEDGER.bytes_down += self.memory.nbytes
        copy = self.memory.copy()
        LEDGER.seconds += perf_counter() - started
        return copy

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    @property
    def T(self):
        return DeviceArray(self.memory.T)

    def swapaxes(self, a, b):
        return DeviceArray(self.memory.swapaxes(a, b))

    def transpose(self, *axes):
        return DeviceArray(self.memory.transpose(*axes))

    def reshape(self, *shape):
        if self.memory.flags.c_contiguous:
            return DeviceArray(self.memory.reshape(*shape))
        return operation("reshape", np.ndarray.reshape)(self, *shape)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(DeviceArray, self.memory) if self.ndim > 1 else (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        if type(key) is slice or (type(key) is int and self.memory.ndim > 1):
            return DeviceArray(self.memory[key])
        kinds = set(map(type, key)) if type(key) is tuple else {type(key)}
        if kinds.isdisjoint(ARRAY_KINDS):
            return DeviceArray(np.asarray(self.memory[key]))
        started, key = perf_counter(), _index(key)
        result = lift(np.ascontiguousarray(self.memory[key]))
        _charge(started, *indexing_cost(key))
        return result

    def __setitem__(self, key, value):
        started, key = perf_counter(), _index(key)
        self.memory[key] = lower(value)
        launches, synchronisations = indexing_cost(key)
        _charge(started, launches + (not launches or not isinstance(value, DeviceArray)), synchronisations)


ARRAY_KINDS = {DeviceArray, np.ndarray, list}


def _charge(started, launches, synchronisations=0):
    LEDGER.charge(launches, synchronisations)
    LEDGER.seconds += perf_counter() - started


def ufunc(plain):
    name = plain.__name__

    def at(target, key, values):
        started, key = perf_counter(), _index(key)
        if name not in ("add", "maximum", "minimum") or target.dtype not in ATOMIC_TYPES:
            raise TypeError(f"cupy.{name}.at does not support {target.dtype}")
        converted = np.asarray(lower(values), target.dtype)
        *leading, index = key if type(key) is tuple else (key,)
        plain.at(target.memory, (*leading, index[::-1]), converted[..., ::-1] if converted.ndim else converted)
        _charge(started, 1 + (converted is not lower(values)))

    function = operation(name, plain, recorded_as=name)
    function.at = at
    return function


def _complete():
    for name in ("shape", "size", "ndim", "dtype", "nbytes"):
        setattr(DeviceArray, name, property(operator.attrgetter(f"memory.{name}")))
    for name in KNOWN - set(vars(DeviceArray)):
        if hasattr(np.ndarray, name) and name != "sort":
            setattr(DeviceArray, name, operation(name, getattr(np.ndarray, name), recorded_as=f".{name}"))
    for (
        name
    ) in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift lt le gt ge eq ne neg invert".split():  # noqa: SIM905
        plain = getattr(operator, f"__{name}__")
        setattr(DeviceArray, f"__{name}__", operation(name, plain))
        if in_place := getattr(operator, f"__i{name}__", None):
            setattr(DeviceArray, f"__r{name}__", operation(name, lambda own, other, f=plain: f(other, own)))
            setattr(DeviceArray, f"__i{name}__", operation(name, in_place))
    for kind in (int, float, bool):
        setattr(DeviceArray, f"__{kind.__name__}__", lambda self, f=kind: f(self.get()))


_complete()
