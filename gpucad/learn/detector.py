"""A two-class classifier with the features that it reads, and the sigmoid that turns its score into log odds."""

from dataclasses import dataclass

import numpy as np

from gpucad.backends import Backend
from gpucad.learn import trees  # noqa: F401  Reading a stored classifier needs every kind to be defined.
from gpucad.learn.classifiers import Classifier, logistic
from gpucad.learn.features import Features
from gpucad.learn.store import Stored


@dataclass(frozen=True)
class Detector:
    feature_names: tuple[str, ...]
    classifier: Classifier
    sigmoid: tuple[float, float] = (1.0, 0.0)
    """Slope and offset."""

    def log_odds(self, features: Features, backend: Backend) -> np.ndarray:
        slope, offset = self.sigmoid
        return slope * self.classifier.score(features.select(self.feature_names, backend), backend) + offset

    def probability(self, features: Features, rows: np.ndarray, backend: Backend) -> np.ndarray:
        """For the rows of a mask, and 0 for the others."""
        out = np.zeros(len(rows))
        out[rows] = logistic(self.log_odds(Features(features.names, features.values[rows]), backend))
        return out

    def to_stored(self) -> Stored:
        return {"feature_names": self.feature_names, "classifier": self.classifier.to_stored(), "sigmoid": self.sigmoid}

    @classmethod
    def from_stored(cls, stored: Stored) -> "Detector":
        classifier = Classifier.from_stored(stored["classifier"])
        return cls(tuple(stored["feature_names"]), classifier, tuple(stored["sigmoid"]))
