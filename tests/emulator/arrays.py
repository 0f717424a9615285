"""An array that, like CuPy's, refuses to mix with host arrays or to become one unasked."""

import operator
from collections import Counter
from types import SimpleNamespace

import numpy as np

COUNTS = Counter()
"""Launches, array operations, transfers and synchronisations so far."""
METHODS_USED = set()


def _lower(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and value.ndim and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'> among device arrays")
    return type(value)(_lower(item, host_allowed) for item in value) if type(value) in (list, tuple) else value


def _raise(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    return tuple(map(_raise, value)) if isinstance(value, tuple | list) else value


def lifted(function, args, keywords=None):
    result = function(*_lower(args), **{key: _lower(value) for key, value in (keywords or {}).items()})
    is_view = isinstance(result, np.ndarray) and function.__name__ in (
        "ravel",
        "reshape",
        "swapaxes",
        "transpose",
        "view",
    )
    COUNTS["array_operations"] += not is_view
    return _raise(result)


class DeviceArray:
    __array_ufunc__ = None
    __cuda_array_interface__ = None
    __hash__ = None

    def __init__(self, memory):
        self.memory = memory

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self):
        COUNTS.update(synchronisations=1, bytes_down=self.memory.nbytes)
        return self.memory.copy()

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.memory, name)
        METHODS_USED.add(name)
        return (lambda *args, **keywords: lifted(value, args, keywords)) if callable(value) else _raise(value)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        return _raise(self.memory[_lower(key, host_allowed=True)])

    def __setitem__(self, key, value):
        COUNTS["array_operations"] += 1
        self.memory[_lower(key, host_allowed=True)] = _lower(value)


def _add_operators():
    for name in "add sub mul truediv floordiv mod matmul and or xor lshift rshift lt le gt ge eq ne neg invert".split():  # noqa: SIM905
        plain = getattr(operator, f"__{name}__")
        setattr(DeviceArray, f"__{name}__", lambda *args, f=plain: lifted(f, args))
        if in_place := getattr(operator, f"__i{name}__", None):
            setattr(DeviceArray, f"__r{name}__", lambda self, other, f=plain: lifted(f, (other, self)))
            setattr(DeviceArray, f"__i{name}__", lambda *args, f=in_place: lifted(f, args))
    for kind in (int, float, bool):
        setattr(DeviceArray, f"__{kind.__name__}__", lambda self, f=kind: f(self.get()))


_add_operators()
