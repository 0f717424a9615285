"""One thing that is wrong with a tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucad.io.meshes import Mesh
from gpucad.results import millimetres
from gpucad.vessels.centreline.polylines import Lines

KINDS = ("stenosis", "occlusion", "aneurysm", "long_narrowing", "long_widening")
SACCULAR, FUSIFORM = "saccular", "fusiform"
SEVERE_PERCENT = 50.0


def rounded(figures: Mapping[str, Any]) -> dict[str, float]:
    return {name: round(float(value), 3) for name, value in figures.items()}


@dataclass(frozen=True)
class Finding:
    kind: str
    point_mm: list[float]
    probability: float
    branch: int
    figures: dict[str, float] = field(default_factory=dict)
    """What this kind adds, under the names of result.json."""
    section: int = 0
    """Its row of sections.csv."""
    shape: str | None = None
    """Of an aneurysm: `saccular` or `fusiform`."""
    is_measured: bool = True
    """False if its figures rest on sections, or on a neck, that could not be made out."""
    outline: Mesh | None = field(default=None, repr=False, compare=False)
    """A sac's wall, closed at its neck."""

    @classmethod
    def at(
        cls,
        lines: Lines,
        row: int | np.integer,
        kind: str,
        probability: float,
        figures: Mapping[str, Any],
        point: np.ndarray | None = None,
        **more: Any,
    ) -> "Finding":
        place = millimetres(lines.points[row] if point is None else point)
        return cls(
            kind, place, round(float(probability), 4), int(lines.branch[row]), rounded(figures), int(row), **more
        )

    @property
    def is_grave(self) -> bool:
        return self.kind in ("aneurysm", "occlusion") or self.figures.get("percent_stenosis", 0) >= SEVERE_PERCENT

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            **({"shape": self.shape} if self.shape else {}),
            "point_mm": self.point_mm,
            "probability": self.probability,
            "branch": self.branch,
            "section": self.section,
            **self.figures,
        }
