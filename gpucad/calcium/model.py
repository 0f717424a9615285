"""The calcium model: how likely each candidate is to be coronary, and what to call it."""

from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.candidates import CANDIDATES_VERSION
from gpucad.calcium.ranges import Ranges
from gpucad.calcium.scoring import ARTERIES, NAMED, Rule
from gpucad.io import PathLike
from gpucad.learn.classifiers import Classifier, Scaler, tagged_from_version_1
from gpucad.learn.detector import Detector
from gpucad.learn.features import Features
from gpucad.learn.store import Format, Stored

NAMES = (*ARTERIES, *NAMED, "rejected")


def conditions(atlas: Atlas, rule: Rule) -> Stored:
    """What shapes the candidates that a model meets, beyond the scans themselves."""
    return {
        "anatomy_model_sha256": atlas.sha256,
        "candidates_version": CANDIDATES_VERSION,
        "threshold_hu": rule.threshold_hu,
        "min_area_mm2": rule.min_area_mm2,
    }


def _from_version_1(old: Stored) -> Stored:
    """Version 1 could train in one way only, and so did not record it."""
    return {
        "detector": {
            "feature_names": old["feature_names"],
            "classifier": tagged_from_version_1(old["detector"]),
            "sigmoid": old["sigmoid"],
        },
        "namer": {"feature_names": old["namer_feature_names"], "classifier": tagged_from_version_1(old["namer"])},
        "trained_with": {
            "anatomy_model_sha256": "041b4dbf9286b62d0528a5993af4a5b2a179138b9050e2de4cf00d036cb895d0",
            "candidates_version": 1,
            "threshold_hu": 130,
            "min_area_mm2": 1.0,
        },
        "provenance": old["provenance"],
    }


def _from_version_2(old: Stored) -> Stored:
    labels = ["LM", "LAD", "LCX", "RCA", "aorta", "rejected"]
    return old | {
        "namer": old["namer"] | {"labels": labels},
        "ranges": None,
        "precision": None,
        "healthy_odds": 1.0,
        "cut": 0.5,
    }


FORMAT = Format("calcium model", (_from_version_1, _from_version_2))


@dataclass(frozen=True)
class Namer:
    """Networks with an output for each of `labels`."""

    feature_names: tuple[str, ...]
    networks: Scaler
    labels: tuple[str, ...] = NAMES

    def logits(self, features: Features, backend: Backend) -> np.ndarray:
        """[rows, labels], on the host."""
        x = self.networks.apply(features.select(self.feature_names, backend), backend)
        return backend.to_host(self.networks.inner.logits(x, backend))


@dataclass(frozen=True)
class CalciumModel:
    detector: Detector
    namer: Namer
    trained_with: Stored
    """The `conditions` of its training."""
    provenance: dict[str, Any] = field(default_factory=dict)
    ranges: Ranges | None = None
    precision: np.ndarray | None = None
    """What its training says of the detector's last layer, for `learn.adapt`."""
    healthy_odds: float = 1.0
    """The odds that a scan has no coronary calcium at all, against those in its training."""
    cut: float = 0.5
    """The probability from which an object counts. One that falls short of it still widens the range."""
    sha256: str = ""

    @property
    def completed(self) -> "CalciumModel":
        """With the shipped model's names and ranges, if it is of release 0.3 or earlier and so has no valves."""
        return self if self.ranges else replace(self, namer=shipped_model().namer, ranges=shipped_model().ranges)

    def to_bytes(self) -> bytes:
        return FORMAT.to_bytes(
            {
                "detector": self.detector.to_stored(),
                "namer": {
                    "feature_names": self.namer.feature_names,
                    "classifier": self.namer.networks.to_stored(),
                    "labels": self.namer.labels,
                },
                "ranges": self.ranges and self.ranges.to_stored(),
                "precision": self.precision,
                "healthy_odds": self.healthy_odds,
                "cut": self.cut,
                "trained_with": self.trained_with,
                "provenance": self.provenance,
            }
        )

    @classmethod
    def load(cls, path: Path) -> "CalciumModel":
        def build(stored: Stored, sha256: str) -> CalciumModel:
            detector, namer = Detector.from_stored(stored["detector"]), stored["namer"]
            networks = Classifier.from_stored(namer["classifier"])
            return cls(
                detector,
                Namer(tuple(namer["feature_names"]), networks, tuple(namer["labels"])),
                stored["trained_with"],
                stored["provenance"],
                stored["ranges"] and Ranges.from_stored(stored["ranges"]),
                stored["precision"],
                stored["healthy_odds"],
                stored["cut"],
                sha256,
            )

        return FORMAT.read(path, build)


@cache
def shipped_model() -> CalciumModel:
    return CalciumModel.load(Path(str(files("gpucad.calcium") / "models" / "calcium.h5")))


def load_model(given: PathLike | CalciumModel | None) -> CalciumModel:
    """By default, the shipped one."""
    if given is None:
        return shipped_model()
    return (given if isinstance(given, CalciumModel) else CalciumModel.load(Path(given))).completed
