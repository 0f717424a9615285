"""The calcium model: how likely each candidate is to be coronary, and what to call it."""

from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.features import table as feature_set
from gpucad.errors import RefusedError
from gpucad.learn.classifiers import Classifier, Scaler
from gpucad.learn.features import Features
from gpucad.learn.store import read_tree, tree_bytes

KIND, VERSION = "calcium model", 1
NAMES = ("LM", "LAD", "LCX", "RCA", "aorta", "rejected")


@dataclass(frozen=True)
class CalciumModel:
    feature_names: tuple[str, ...]
    detector: Scaler
    sigmoid: tuple[float, float]
    """Slope and offset from the detector's score to log odds."""
    namer_feature_names: tuple[str, ...]
    namer: Scaler
    """Holds networks with an output for each of NAMES."""
    provenance: dict[str, Any] = field(default_factory=dict)
    sha256: str = ""
    source: str = "the model"

    def log_odds(self, features: Features, backend: Backend) -> np.ndarray:
        return (
            self.sigmoid[0] * self.detector.score(features.select(self.feature_names, self.source), backend)
            + self.sigmoid[1]
        )

    def name_logits(self, features: Features) -> np.ndarray:
        return self.namer.inner.logits(self.namer.apply(features.select(self.namer_feature_names, self.source)))

    def to_bytes(self) -> bytes:
        tree = {
            "feature_set": feature_set.VERSION,
            "feature_names": self.feature_names,
            "detector": self.detector.to_tree(),
            "sigmoid": self.sigmoid,
            "namer_feature_names": self.namer_feature_names,
            "namer": self.namer.to_tree(),
            "provenance": self.provenance,
        }
        return tree_bytes(KIND, VERSION, tree)

    @classmethod
    def load(cls, path: Path) -> "CalciumModel":
        tree, digest = read_tree(path, KIND, VERSION, feature_set.VERSION)
        try:
            detector, namer = (Classifier.from_tree(tree[name]) for name in ("detector", "namer"))
            names, namer_names = tuple(tree["feature_names"]), tuple(tree["namer_feature_names"])
            return cls(
                names, detector, tuple(tree["sigmoid"]), namer_names, namer, tree["provenance"], digest, str(path)
            )
        except (KeyError, TypeError) as error:
            raise RefusedError(f"{path}: the model is incomplete ({error!r}). Copy or train it again.") from None


@cache
def shipped_model() -> CalciumModel:
    return CalciumModel.load(Path(str(files("gpucad.calcium") / "models" / "calcium.h5")))
