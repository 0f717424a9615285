"""A pytest plugin under which each CuPy array is an allocation of its own, as compute-sanitizer needs."""

import cupy

cupy.cuda.set_allocator(None)
cupy.cuda.set_pinned_memory_allocator(None)
