"""A GPU adds in another order than NumPy, and its functions are a last bit off. So do these, to test parity."""

import numpy as np

INEXACT = {"arccos", "arcsinh", "cos", "exp", "hypot", "log", "power", "sin", "tanh"}


def _is_float(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"


def as_on_a_gpu(name, function, arguments, keywords):
    if name == "matmul" and any(map(_is_float, arguments)):
        a, b = arguments
        return np.ascontiguousarray(a[..., ::-1]) @ np.ascontiguousarray(np.flip(b, -min(b.ndim, 2)))
    if name in ("sum", "mean") and _is_float(arguments[0]):
        axis = arguments[1] if len(arguments) > 1 else keywords.get("axis")
        return function(np.flip(arguments[0], axis).copy(), *arguments[1:], **keywords)
    result = function(*arguments, **keywords)
    if name in INEXACT and _is_float(result) and "out" not in keywords:
        return np.where(result == 0, result, np.nextafter(result, np.inf))
    return result
