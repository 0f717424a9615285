"""Runs the CUDA backend on the CPU: the same kernels and launch code, on arrays as strict as CuPy's.

It finds logic and indexing errors. It is not a GPU: it misses races between blocks, and says nothing of speed.
With `SITE` on the path, `import cupy` gives the emulator, so that whole commands and their workers run on it.
"""

from pathlib import Path

from emulator.library import emulated_cupy
from gpucad.backends.cards import usable_cards
from gpucad.backends.cuda import CudaBackend

SITE = Path(__file__).with_name("site")


def emulated_backend(**machine):
    cupy = emulated_cupy(**machine)
    return CudaBackend(cupy, usable_cards(cupy)[0]).proved()
