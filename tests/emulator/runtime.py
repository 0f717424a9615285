"""A stand-in for ``cupy.cuda``: cards that can be many, small, old or full."""

import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from emulator.arrays import Memory


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"


@dataclass
class Machine:
    cards: int = 1
    memory: int = 80 << 30
    free: int | None = None
    """0 is too little even for a context."""
    largest_array: float = float("inf")
    capability: int = 90
    compute_mode: int = 0
    contexts: str | None = None
    """A folder that gets a file, named by card and process, for each context that is opened."""

    def __post_init__(self):
        Memory.largest, self.current = self.largest_array, 0
        self.runtime = self
        self.nvrtc = SimpleNamespace(getSupportedArchs=lambda: (75, 80, 90))
        self.pool = SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)

    def getDeviceCount(self):
        return self.cards

    def getDevice(self):
        return self.current

    def getDeviceProperties(self, number):
        major, minor = divmod(self.capability, 10)
        facts = {"name": b"emulated card", "uuid": f"emulated {number}".encode(), "totalGlobalMem": self.memory}
        return facts | {"major": major, "minor": minor, "computeMode": self.compute_mode}

    def memGetInfo(self):
        return self.memory if self.free is None else self.free, self.memory

    def Device(self, number):
        return _Device(self, number)


@dataclass
class _Device:
    machine: Machine
    number: int

    def use(self):
        if self.machine.free == 0:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        if self.machine.contexts:
            Path(self.machine.contexts, f"{self.number}-{os.getpid()}").touch()
        self.machine.current = self.number

    def __enter__(self):
        self.use()

    def __exit__(self, *error):
        pass
