"""The vessel model: an SVM with Platt's sigmoid for each kind of finding."""

from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.errors import RefusedError
from gpucad.learn.classifiers import Classifier, logistic
from gpucad.learn.features import Features
from gpucad.learn.store import read_tree, tree_bytes
from gpucad.vessels.findings.features import FEATURE_VERSION

KIND, VERSION = "vessel model", 1
CLASSIFIED = ("stenosis", "aneurysm", "long_narrowing", "long_widening")


@dataclass(frozen=True)
class Detector:
    feature_names: tuple[str, ...]
    classifier: Classifier
    sigmoid: tuple[float, float]

    def probability(self, features: Features, rows: np.ndarray, backend: Backend) -> np.ndarray:
        """For the rows of a mask, and 0 for the others."""
        out = np.zeros(len(rows))
        out[rows] = logistic(
            self.sigmoid[0] * self.classifier.score(features.select(self.feature_names)[rows], backend)
            + self.sigmoid[1]
        )
        return out


@dataclass(frozen=True)
class VesselModel:
    detectors: dict[str, Detector]
    provenance: dict[str, Any] = field(default_factory=dict)
    sha256: str = ""

    def to_bytes(self) -> bytes:
        detectors = {kind: vars(one) | {"classifier": one.classifier.to_tree()} for kind, one in self.detectors.items()}
        return tree_bytes(
            KIND, VERSION, {"feature_set": FEATURE_VERSION, "detectors": detectors, "provenance": self.provenance}
        )

    @classmethod
    def load(cls, path: Path) -> "VesselModel":
        tree, digest = read_tree(path, KIND, VERSION, FEATURE_VERSION)
        try:
            stored = {kind: tree["detectors"][kind] for kind in CLASSIFIED}
            detectors = {
                kind: Detector(
                    tuple(one["feature_names"]), Classifier.from_tree(one["classifier"]), tuple(one["sigmoid"])
                )
                for kind, one in stored.items()
            }
            return cls(detectors, tree["provenance"], digest)
        except (KeyError, TypeError) as error:
            raise RefusedError(f"{path}: the model is incomplete ({error!r}). Copy or train it again.") from None


@cache
def shipped_model() -> VesselModel:
    return VesselModel.load(Path(str(files("gpucad.vessels") / "models" / "vessels.h5")))
