"""What the emulated device has been asked to do, and how long the emulation of it took."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Ledger:
    operations: int = 0
    """Calls that give the device work: an array operation, one of our kernels, or an upload."""
    launches: int = 0
    """What those come to, since CuPy makes some from several kernels and copies."""
    synchronisations: int = 0
    uploads: list = field(default_factory=list)
    """The bytes and the dtype of each."""
    bytes_down: int = 0
    seconds: float = 0.0
    kernels: Counter = field(default_factory=Counter)
    """Launches of our own, by name."""

    def charge(self, launches, synchronisations=0):
        self.operations += launches > 0
        self.launches += launches
        self.synchronisations += synchronisations

    def clear(self):
        vars(self).update(vars(Ledger()))


LEDGER = Ledger()
