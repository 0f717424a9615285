"""The vessel model: a classifier with Platt's sigmoid for each kind of thing that is judged."""

from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from gpucad.io import PathLike
from gpucad.learn.classifiers import tagged_from_version_1
from gpucad.learn.detector import Detector
from gpucad.learn.store import Format, Stored
from gpucad.results import EVEN_ODDS

CLASSIFIED = ("stenosis", "aneurysm", "long_narrowing", "long_widening")
"""Every model judges sections, sacs and whole branches."""
OPTIONAL = ("throat", "fusiform")
"""Whole stenoses, and widened stretches."""


def _from_version_1(old: Stored) -> Stored:
    detectors = {
        kind: one | {"classifier": tagged_from_version_1(one["classifier"])} for kind, one in old["detectors"].items()
    }
    return {"detectors": detectors, "provenance": old["provenance"]}


def _from_version_2(old: Stored) -> Stored:
    """Its odds already hold the cost of a miss."""
    return old | {"cuts": {}}


FORMAT = Format("vessel model", (_from_version_1, _from_version_2))


@dataclass(frozen=True)
class VesselModel:
    detectors: dict[str, Detector]
    provenance: dict[str, Any] = field(default_factory=dict)
    sha256: str = ""
    cuts: dict[str, float] = field(default_factory=dict)

    def cut(self, detector: str) -> float:
        """The probability from which a detector's finding is reported."""
        return self.cuts.get(detector, EVEN_ODDS)

    def to_bytes(self) -> bytes:
        detectors = {kind: detector.to_stored() for kind, detector in self.detectors.items()}
        return FORMAT.to_bytes({"detectors": detectors, "provenance": self.provenance, "cuts": self.cuts})

    @classmethod
    def load(cls, path: Path) -> "VesselModel":
        def build(stored: Stored, sha256: str) -> VesselModel:
            kinds = [*CLASSIFIED, *(kind for kind in OPTIONAL if kind in stored["detectors"])]
            detectors = {kind: Detector.from_stored(stored["detectors"][kind]) for kind in kinds}
            return cls(detectors, stored["provenance"], sha256, stored["cuts"])

        return FORMAT.read(path, build)


@cache
def shipped_model() -> VesselModel:
    return VesselModel.load(Path(str(files("gpucad.vessels") / "models" / "vessels.h5")))


def load_model(given: PathLike | VesselModel | None) -> VesselModel:
    """By default, the shipped one."""
    if given is None:
        return shipped_model()
    return given if isinstance(given, VesselModel) else VesselModel.load(Path(given))
