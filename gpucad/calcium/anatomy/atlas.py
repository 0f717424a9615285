"""The shape model of heart, aorta, valves and coronary courses, and its fit by ray shooting.

Each point shoots rays. A linear map, learnt for that point, turns the tissues they meet into a move and a certainty.
The shape that best explains all the moves, given how shapes vary, starts the next round, with shorter rays.
"""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from gpucad.calcium.anatomy.landmarks import POINTS
from gpucad.calcium.anatomy.pyramid import TISSUES, UNSEEN, Pyramid
from gpucad.learn.store import Format, Stored

FORMAT = Format("anatomy model")


@dataclass(frozen=True)
class Stage:
    cell_mm: int
    offsets: np.ndarray  # [samples, 3]
    mean: np.ndarray  # [anchors, samples, tissues]
    weights: np.ndarray  # [anchors, samples * tissues, 3]
    precision: np.ndarray  # [anchors, 3, 3]

    def look(self, pyramid: Pyramid, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tissues met from `anchors`, less their usual values, and which samples lie in the scan."""
        return departures(pyramid.levels[self.cell_mm].around(anchors, self.offsets), self.mean)

    def predict(self, pyramid: Pyramid, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, seen = self.look(pyramid, anchors)
        return (values.reshape(len(anchors), 1, -1) @ self.weights)[:, 0], seen.mean(axis=1)

    def to_stored(self) -> Stored:
        return {
            "cell_mm": self.cell_mm,
            "offsets": self.offsets,
            "mean": self.mean.astype(np.float16),
            "weights": self.weights.astype(np.float16),
            "precision": self.precision,
        }

    @classmethod
    def from_stored(cls, stored: Stored) -> "Stage":
        mean, weights = stored["mean"].astype(np.float32), stored["weights"].astype(np.float32)
        return cls(stored["cell_mm"], stored["offsets"], mean, weights, stored["precision"])


def departures(hu: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What lies outside the scan counts as usual, and so pulls nowhere."""
    values = np.ascontiguousarray(TISSUES[:, : mean.shape[-1]]).take(hu, axis=0)
    values -= mean
    seen = hu != UNSEEN
    values[~seen] = 0
    return values, seen


@dataclass(frozen=True)
class Fit:
    shape: np.ndarray  # [POINTS, 3]
    information: np.ndarray  # [modes, modes]
    evidence: np.ndarray  # [modes]


@dataclass(frozen=True)
class Atlas:
    mean_shape: np.ndarray  # [POINTS, 3], centred on the heart
    modes: np.ndarray  # [POINTS, 3, modes], each scaled to one standard deviation
    locators: list[Stage]
    """Stages with one anchor, the heart's centre."""
    stages: list[Stage]
    """Their weights give each point's move times its precision."""
    sha256: str = ""

    def locate(self, pyramid: Pyramid, centres: np.ndarray) -> np.ndarray:
        """Move each of [n, 3] guesses towards the heart's centre."""
        for stage in self.locators:
            for _ in range(2):
                centres = centres + stage.predict(pyramid, centres)[0]
        return centres

    def constrain(self, fit: Fit, rows: np.ndarray | slice, pull: np.ndarray, precision: np.ndarray) -> Fit:
        """Add what is known of some points: `pull` is each one's precision times its move from `fit.shape`."""
        modes = self.modes[rows]
        pull = pull + (precision @ (fit.shape - self.mean_shape)[rows, :, None])[..., 0]
        flat = modes.reshape(-1, modes.shape[-1])
        information = fit.information + flat.T @ (precision @ modes).reshape(flat.shape)
        evidence = fit.evidence + flat.T @ pull.ravel()
        return Fit(self.mean_shape + self.modes @ np.linalg.solve(information, evidence), information, evidence)

    def step(self, pyramid: Pyramid, shape: np.ndarray, stage: Stage) -> Fit:
        pull, seen = stage.predict(pyramid, shape)
        count = self.modes.shape[-1]
        prior = Fit(shape, np.eye(count), np.zeros(count))
        trust = seen[:, None] ** 2 + 1e-3
        return self.constrain(
            prior, slice(None), pull * trust, stage.precision * (trust * seen[:, None] + 1e-3)[..., None]
        )

    def likeness(self, pyramid: Pyramid, shape: np.ndarray) -> float:
        """Correlation of what surrounds the points with what usually does: near 1 on a heart."""
        stage = self.stages[1]
        values, seen = stage.look(pyramid, shape)
        usual = stage.mean[seen].sum(axis=1)
        found = usual + values[seen].sum(axis=1)
        return float(np.corrcoef(found, usual)[0, 1]) if len(found) > POINTS and np.ptp(found) > 1e-3 else 0.0

    def to_bytes(self) -> bytes:
        return FORMAT.to_bytes(
            {
                "mean_shape": self.mean_shape,
                "modes": self.modes.astype(np.float32),
                "locators": {str(i): stage.to_stored() for i, stage in enumerate(self.locators)},
                "stages": {str(i): stage.to_stored() for i, stage in enumerate(self.stages)},
            }
        )

    @classmethod
    def load(cls, path: Path) -> "Atlas":
        def build(stored: Stored, sha256: str) -> Atlas:
            locators, stages = (
                [Stage.from_stored(group[str(i)]) for i in range(len(group))]
                for group in (stored["locators"], stored["stages"])
            )
            return cls(stored["mean_shape"], stored["modes"].astype(np.float64), locators, stages, sha256)

        return FORMAT.read(path, build)


@cache
def shipped_atlas() -> Atlas:
    return Atlas.load(Path(str(files("gpucad.calcium") / "models" / "anatomy.h5")))
