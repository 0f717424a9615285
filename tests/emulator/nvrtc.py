"""Compiling kernels for real GPUs, which needs no driver."""

import re

from cuda.bindings import nvrtc


def resources(source, architecture, options):
    """Each kernel's registers, stack and spills, as ptxas reports them."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    flags = [flag.encode() for flag in (f"-arch=sm_{architecture}", "-ftz=true", "--ptxas-options=-v", *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(log.decode())
    pattern = r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    return {
        name: {"stack_bytes": int(stack), "spill_bytes": int(spills), "registers": int(registers)}
        for name, stack, spills, registers in re.findall(pattern, log.decode(), re.DOTALL)
    }
