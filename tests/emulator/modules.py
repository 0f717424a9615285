"""A stand-in for ``cupy.RawModule`` that runs the same source on the CPU, compiled by g++."""

import ctypes
import hashlib
import math
import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np

from emulator.arrays import DeviceArray
from emulator.ledger import LEDGER

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
CACHE = Path(__file__).with_name("__pycache__")
FLAGS = ["-std=c++17", "-O2", "-g", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
if platform.machine() == "x86_64":
    FLAGS += ["-fcf-protection=none"]
if "libasan" in os.environ.get("LD_PRELOAD", ""):
    FLAGS += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def _translate(code, filename):
    """Rewrite shared-memory declarations, keeping line numbers, and add entry points."""
    names = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)", code)
    code = re.sub(r"extern __shared__ ([\w ]+) (\w+)\[\];", r"\1* \2 = (\1*)emu::dynamic_shared;", code)
    code = re.sub(
        r"__shared__ ([\w ]+) (\w+)((?:\[[^\]]+\])*);",
        r"static \1 \2\3; static uint64_t \2_; emu::poison(&\2, sizeof \2, \2_);",
        code,
    )
    for name in names:
        code += f'\nextern "C" void call_{name}(void** a) {{ emu::call({name}, a); }}'
        code += f'\nextern "C" void signature_{name}(char* s) {{ emu::signature({name}, s); }}'
    return f'{HEADER.read_text()}\n#line 1 "{filename}"\n{code}'


def digest(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def compiled(source, flags):
    path = CACHE / f"{digest(source, flags)}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial, environment = path.with_suffix(f".{os.getpid()}"), os.environ | {"LD_PRELOAD": ""}
        subprocess.run(
            ["g++", *flags, "-xc++", "-", "-o", partial], input=source, text=True, check=True, env=environment
        )
        partial.replace(path)
    library = ctypes.CDLL(path)
    library.emu_launch.restype = ctypes.c_char_p
    return library


class RawModule:
    def __init__(self, *, code, options=(), filename="kernels.cu", seed=0):
        self.library = compiled(_translate(code, filename), FLAGS)
        self.seed = seed
        self.get_function = cache(self._function)

    def _function(self, name):
        text = ctypes.create_string_buffer(1024)
        self.library[f"signature_{name}"](text)
        parameters = text.value.decode().split()

        def launch(grid, block, args, *, shared_mem=0):
            started = perf_counter()
            grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
            if min(grid + block) < 1 or math.prod(block) > 1024 or block[2] > 64 or max(grid[1:]) > 65535:
                raise ValueError(f"{name}: invalid launch {grid} x {block}")
            if shared_mem > 48 << 10:
                raise ValueError(f"{name}: more than 48 KiB of shared memory")
            values = [_pack(name, *pair) for pair in zip(parameters, args, strict=True)]
            error = self.library.emu_launch(
                self.library[f"call_{name}"],
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_uint * 6)(*grid, *block),
                ctypes.c_size_t(shared_mem),
                ctypes.c_uint64(self.seed),
            )
            if error:
                raise RuntimeError(f"{name}: {error.decode()}")
            LEDGER.charge(1)
            LEDGER.kernels[name] += 1
            LEDGER.seconds += perf_counter() - started

        return launch


def _pack(name, parameter, argument):
    """Check what CuPy passes on unchecked: dtype, width and contiguity."""
    if isinstance(argument, np.ndarray):
        raise TypeError(f"{name}: a host array was passed to a kernel")
    is_array = isinstance(argument, DeviceArray)
    value = argument.memory if is_array else np.asarray(argument)  # Like CuPy: a Python int is int64.
    given = "*" * is_array + value.dtype.str[1:]
    if given != parameter:
        raise TypeError(f"{name}: expected {parameter}, got {given}")
    if not (value.flags.c_contiguous and value.dtype.isnative):
        raise ValueError(f"{name}: array is not C-contiguous in native byte order")
    return np.array(value.ctypes.data, np.uintp) if is_array else value
