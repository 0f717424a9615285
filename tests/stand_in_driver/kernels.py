"""Runs the source that CuPy gave NVRTC on the CPU, through the emulator's threads."""

import ctypes
import os
import re
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cupy_backends.cuda.api import driver
from emulator.modules import CACHE, FLAGS, HEADER, compiled, digest

from stand_in_driver.calls import COUNTS, OBJECT, WORD, replace

PRELUDE = Path(__file__).with_name("prelude.h")
INCLUDE = Path(find_spec("cupy").origin).parent / "_core" / "include"
QUICKLY = [*FLAGS, "-O1", "-g0", "-w", "-fpermissive", "-fno-gnu-unique", f"-I{INCLUDE}"]
ERRORS = []
"""A callback from C cannot raise."""
_sources, _modules, _functions = [], [], []


@cache
def _precompiled_header():
    text = HEADER.read_text() + PRELUDE.read_text()
    path = CACHE / f"{digest(text, QUICKLY)}.h"
    if not Path(f"{path}.gch").exists():
        CACHE.mkdir(exist_ok=True)
        path.write_text(text)
        subprocess.run(["g++", *QUICKLY, "-xc++-header", path, "-o", f"{path}.gch"], check=True)
    return path


def _load():
    _modules.append(_sources[-1])
    return len(_modules)


def _function(module, name):
    source = re.sub(r"#include <cupy/(?!carray).*>", "", _modules[module - 1])
    source = re.sub(r"extern __shared__ ([\w ]+) (\w+)\[\];", r"\1* \2 = (\1*)emu::dynamic_shared;", source)
    source = f'{source.replace("__shared__", "static")}\nextern "C" void call(void** a) {{ emu::call({name}, a); }}'
    _functions.append(compiled(source, [*QUICKLY, "-include", str(_precompiled_header())]))
    return len(_functions)


def _launch(function, *rest):
    *shape, shared, _stream, arguments = rest
    library = _functions[function - 1]
    COUNTS["launches"] += 1
    sizes = (ctypes.c_uint * 6)(*shape), ctypes.c_size_t(shared), ctypes.c_uint64(0)
    if error := library.emu_launch(library.call, ctypes.c_void_p(arguments), *sizes) if min(shape) else b"no threads":
        ERRORS.append(error)


def replace_driver():
    replace(driver, "moduleLoadData", _load, WORD)
    replace(driver, "moduleGetFunction", _function, WORD, WORD, OBJECT)
    replace(driver, "launchKernel", _launch, OBJECT, WORD, *[ctypes.c_uint] * 7, WORD, WORD)
    os.environ["CUPY_CACHE_DIR"] = str(CACHE / "nvrtc")


def watch_compiler():
    from cupy.cuda import compiler

    compile_module = compiler._compile_module_with_cache

    def remembering(source, *arguments, **keywords):
        _sources.append(source)
        return compile_module(source, *arguments, **keywords)

    compiler._compile_module_with_cache = remembering
