"""The functions and methods that the emulated CuPy has, and how many launches and synchronisations each takes.

The figures follow CuPy 14. stand_in_driver/test_costs.py holds their totals against what CuPy itself launches.
"""

import numpy as np

VIEWS = {"broadcast_to", "flip", "ravel", "reshape", "swapaxes", "transpose", "view", "ascontiguousarray", "astype"}
"""Free unless they have to copy."""
ONE_KERNEL = {
    *("all", "any", "arange", "argmax", "argmin", "clip", "copy", "copyto", "empty_like", "full", "max", "mean", "min"),
    *("ones", "sum", "take", "where", "zeros"),
}
SCAN = 3
"""A copy into the result's type, and two passes."""
SEVERAL = {
    "argsort": (2, 0),
    "cumsum": (SCAN, 0),
    "flatnonzero": (SCAN + 1, 1),
    "repeat": (SCAN + 6, 2),
    "searchsorted": (2, 0),
    "sort": (2, 0),
}
JOINS = {"concatenate", "stack"}
COPIED_SINGLY = 8
"""Up to this many arrays, or of mixed types, are joined by a kernel each. More take an upload and one kernel."""
KNOWN = VIEWS | ONE_KERNEL | set(SEVERAL) | JOINS


def cost(name, arguments, result):
    if name in VIEWS:
        return int(not np.may_share_memory(result, arguments[0]) and result.size > 0), 0
    if name in JOINS:
        arrays = arguments[0]
        return len(arrays) if len(arrays) <= COPIED_SINGLY or len({a.dtype for a in arrays}) > 1 else 2, 0
    if name == "matmul":  # cuBLAS wants one type, and batches in C order.
        is_batch = max(a.ndim for a in arguments) > 2
        usable = (a.flags.c_contiguous or (a.flags.f_contiguous and not is_batch) for a in arguments)
        return 1 + sum(a.dtype != result.dtype or not fits for a, fits in zip(arguments, usable, strict=True)), 0
    return SEVERAL.get(name, (1, 0))


def indexing_cost(key):
    arrays = [part for part in (key if isinstance(key, tuple) else (key,)) if isinstance(part, np.ndarray)]
    masks = sum(part.dtype == bool for part in arrays)
    return (1 if len(arrays) == 1 else 2 * len(arrays)) + SCAN * masks, masks
