"""A pytest plugin that runs CuPy itself with no GPU: `pytest -p stand_in_driver -m gpu`.

The emulator is our reading of CuPy. This puts CuPy's own checks, type rules, fusion and generated kernels to work, over
a driver whose memory is the host's. NVRTC compiles each kernel as it would for an H100, and g++ compiles the same
source to run. cuBLAS and Thrust are stood in for by NumPy, and CUB is switched off.

It reaches into CuPy's private modules, which is why the test extra pins CuPy.
"""

import os
import sys

import pytest

os.environ["CUPY_ACCELERATORS"] = ""

from stand_in_driver import calls, kernels, libraries

calls.install()
kernels.replace_driver()  # Before anything imports CuPy, which copies the pointers.
libraries.install()
kernels.watch_compiler()
STATUS = pytest.StashKey()


def pytest_sessionfinish(session, exitstatus):
    session.config.stash[STATUS] = int(exitstatus)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    # CuPy frees memory as the interpreter shuts down, when it can no longer call back into Python.
    sys.stdout.flush()
    os._exit(config.stash.get(STATUS, 1) or bool(kernels.ERRORS))
