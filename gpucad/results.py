"""What the results of every pipeline share."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Flag:
    """A reason for a person to look."""

    code: str
    message: str
    review: bool = False
    """Whether a look could change the answer."""


@dataclass(frozen=True)
class Seconds:
    read: float = 0.0
    compute: float = 0.0
    write: float = 0.0


def millimetres(points: np.ndarray) -> Any:
    """Positions as nested lists, to the micrometre."""
    return np.round(np.asarray(points, np.float64), 3).tolist()
