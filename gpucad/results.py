"""What the results of every pipeline share."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpucad.flag import Flag
from gpucad.scan import Scan

EVEN_ODDS = 0.5
SURE = 0.8
"""Between this probability and 1 less it, a lesion or finding is in doubt."""


def fallback_flags(cause: str | None) -> list[Flag]:
    """The remark on a result that the CPU made in place of a GPU that failed."""
    return [Flag("gpu_failed", f"The CPU did the work, since {cause}.")] if cause else []


@dataclass(frozen=True)
class Seconds:
    read: float = 0.0
    compute: float = 0.0
    write: float = 0.0

    def to_json(self) -> dict[str, float]:
        return {"read": self.read, "compute": self.compute, "write": self.write}


@dataclass(frozen=True)
class Tabulated:
    """A result as a cohort's tables hold it."""

    figures: dict[str, Any]
    lesions: list[dict[str, Any]]
    feature_names: tuple[str, ...]
    features: np.ndarray | None
    """A row for each lesion. None for a phantom that was scored from marks."""


class Result(Protocol):
    """What a batch needs of any pipeline's result."""

    @property
    def scan(self) -> Scan: ...

    @property
    def flags(self) -> list[Flag]: ...

    @property
    def needs_review(self) -> bool: ...

    @property
    def backend(self) -> str: ...

    @property
    def provenance(self) -> dict[str, Any]: ...

    def tabulated(self) -> Tabulated: ...


def millimetres(points: np.ndarray) -> Any:
    """Positions as nested lists, to the micrometre."""
    return np.round(np.asarray(points, np.float64), 3).tolist()
