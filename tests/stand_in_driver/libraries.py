"""The few routines of cuBLAS and Thrust that gpucad reaches, done by NumPy on the same memory."""

import ctypes
import math
import sys
from types import ModuleType

import cupy_backends.cuda.libs
import numpy as np

from stand_in_driver.calls import COUNTS

TYPES = {0: np.dtype(np.float32), 1: np.dtype(np.float64)}


def _at(address, dtype, shape):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


def _matrix(address, dtype, rows, columns, leading, is_transposed):
    """cuBLAS's matrices are column-major."""
    if is_transposed:
        return _matrix(address, dtype, columns, rows, leading, False).T
    flat = _at(address, dtype, ((columns - 1) * leading + rows,))
    return np.lib.stride_tricks.as_strided(flat, (rows, columns), (dtype.itemsize, leading * dtype.itemsize))


def _products(_handle, turn_a, turn_b, m, n, k, _one, a, kind, lda, a_step, b, _kind, ldb, b_step, *rest):
    (_zero, c, _, ldc, c_step, count, *_), dtype = rest, TYPES[kind]
    COUNTS["launches"] += 1
    for offset in range(0, count * dtype.itemsize, dtype.itemsize):
        left = _matrix(a + offset * a_step, dtype, m, k, lda, turn_a)
        right = _matrix(b + offset * b_step, dtype, k, n, ldb, turn_b)
        _matrix(c + offset * c_step, dtype, m, n, ldc, False)[...] = left[:, ::-1].copy() @ right[::-1].copy()


def _product(*arguments):
    _products(*arguments[:10], 0, *arguments[10:13], 0, *arguments[13:17], 0, 1)


def _sort(dtype, data, _keys, shape, *_):
    COUNTS["launches"] += 1
    _at(data, dtype, shape).sort()


def _argsort(dtype, out, data, _keys, shape, *_):
    COUNTS["launches"] += 1
    _at(out, np.int64, shape)[...] = _at(data, dtype, shape).argsort(kind="stable")


def _constant(name):
    """Of cuBLAS's enums, only whether to transpose matters here."""
    if not name.startswith("CUBLAS_"):
        raise AttributeError(name)
    return int(name == "CUBLAS_OP_T")


def install():
    cublas = ModuleType("cupy_backends.cuda.libs.cublas")
    vars(cublas).update(
        create=lambda: 1, getVersion=lambda _: 130000, destroy=id, gemmEx=_product, gemmStridedBatchedEx=_products
    )
    cublas.__getattr__ = _constant
    sys.modules[cublas.__name__] = cupy_backends.cuda.libs.cublas = cublas
    from cupy.cuda import thrust

    thrust.sort, thrust.argsort = _sort, _argsort
