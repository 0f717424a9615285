"""The shape model of heart, aorta, valves and coronary courses, as it is stored.

A shape is the mean shape plus a weighted sum of modes. Each of its points shoots rays, and a linear map, learnt for
that point, turns the tissues that they meet into a move and a certainty. heart.py fits the model to a scan.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path

import numpy as np

from gpucad.backends.tables import Array
from gpucad.calcium.anatomy.pyramid import EVERY_HU, TISSUES, UNSEEN, Pyramid
from gpucad.learn.store import Format, Stored

FORMAT = Format(
    "anatomy model", (lambda old: old | {"lean_stages": {str(i): old["stages"][str(i + 1)] for i in range(3)}},)
)
GROUPS = "locators", "stages", "lean_stages"
LUNG_AND_FAT = 2
"""The first of the tissues. Bone says where the chest wall is, but little of whether a heart is there."""
SEEN = (EVERY_HU != UNSEEN)[:, None]


@dataclass(frozen=True)
class Stage:
    cell_mm: int
    offsets: np.ndarray  # [samples, 3]
    mean: np.ndarray  # [anchors, samples, tissues]: what the rays usually meet
    weights: np.ndarray  # [anchors, samples * tissues, 3], on the departures from that
    precision: np.ndarray  # [anchors, 3, 3]

    @cached_property
    def _channels(self) -> np.ndarray:
        """By HU: the tissues and a 1, or zeros outside the scan, which so counts as usual and pulls nowhere."""
        return np.hstack([TISSUES[:, : self.mean.shape[2]], SEEN]).astype(np.float64) * SEEN

    @cached_property
    def _regression(self) -> np.ndarray:
        """[anchors, samples * channels, 4]: the last channel takes the mean away, and counts the samples."""
        anchors, samples, tissues = self.mean.shape
        matrix = np.zeros((anchors, samples, tissues + 1, 4))
        matrix[:, :, :-1, :3] = self.weights.reshape(anchors, samples, tissues, 3)
        matrix[:, :, -1, :3] = -(self.mean[:, :, None] @ matrix[:, :, :-1, :3])[:, :, 0]
        matrix[:, :, -1, 3] = 1 / samples
        return matrix.reshape(anchors, -1, 4)

    def predict(self, pyramid: Pyramid, anchors: Array) -> Array:
        """[anchors, tries, 4]: the map's answer in x, y and z, and the share of the samples that lie in the scan.

        Sums are in double precision. In single, a GPU's order of adding would now and then move a sample into the next
        cell, and the later rounds would grow that into another fit.
        """
        tables = map(pyramid.backend.constant, (self.offsets, self._channels, self._regression))
        return pyramid.backend.regress(pyramid.levels[self.cell_mm].lattice, anchors, *tables)

    @cached_property
    def powers_of_usual(self) -> np.ndarray:
        """[anchors * samples, 3]: the usual sum of lung and fat at each sample, to the powers 0, 1 and 2."""
        return self.mean[..., :LUNG_AND_FAT].sum(axis=2, dtype=np.float64).reshape(-1, 1) ** np.arange(3)

    @cached_property
    def powers_of_found(self) -> np.ndarray:
        """The same by HU, with zeros outside the scan."""
        return self._channels[:, :LUNG_AND_FAT].sum(axis=1, keepdims=True) ** np.arange(3) * SEEN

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


@dataclass(frozen=True)
class Atlas:
    mean_shape: np.ndarray  # [POINTS, 3], centred on the heart
    modes: np.ndarray  # [POINTS, 3, modes], each scaled to one standard deviation
    """The last three move the whole shape along x, y and z."""
    locators: list[Stage]
    """Stages with one anchor, the heart's centre. Their weights give its move."""
    stages: list[Stage]
    """Their weights give each point's move times its precision."""
    lean_stages: list[Stage]
    """In place of all but the first, for a heart that shows no fat round it."""
    sha256: str = ""

    @cached_property
    def lean(self) -> "Atlas":
        return replace(self, stages=[self.stages[0], *self.lean_stages])

    @cached_property
    def basis(self) -> np.ndarray:
        """[POINTS * 3, modes + 1]: the modes and then the mean shape, whose weight is always 1."""
        return np.concatenate([self.modes, self.mean_shape[..., None]], axis=2).reshape(self.mean_shape.size, -1)

    @cached_property
    def modes_by_axis(self) -> np.ndarray:
        """[3 * POINTS, modes]."""
        return self.modes.swapaxes(0, 1).reshape(self.mean_shape.size, -1)

    @cached_property
    def precise_modes(self) -> list[np.ndarray]:
        """For each stage, [modes + 1, 3, POINTS]: the modes times each point's precision, and a spare row."""
        return [np.pad((stage.precision @ self.modes).T, ((0, 1), (0, 0), (0, 0))).copy("C") for stage in self.stages]

    @cached_property
    def is_last(self) -> np.ndarray:
        """[modes + 1, 1, 1]: picks that spare row."""
        return np.arange(self.basis.shape[1])[:, None, None] == self.modes.shape[2]

    def shape(self, weights: np.ndarray) -> np.ndarray:
        return (self.basis @ weights).reshape(-1, 3)

    def weights_at(self, centres: np.ndarray) -> np.ndarray:
        """[n, modes + 1]: the mean shape moved to each of [n, 3] centres."""
        weights = np.zeros((len(centres), self.basis.shape[1]))
        weights[:, -4:-1], weights[:, -1] = centres / self.modes[0, 0, -3], 1
        return weights

    def to_bytes(self) -> bytes:
        return FORMAT.to_bytes(
            {
                "mean_shape": self.mean_shape,
                "modes": self.modes.astype(np.float32),
                **{
                    name: {str(i): stage.to_stored() for i, stage in enumerate(stages)}
                    for name, stages in zip(GROUPS, (self.locators, self.stages, self.lean_stages), strict=True)
                },
            }
        )

    @classmethod
    def load(cls, path: Path) -> "Atlas":
        def build(stored: Stored, sha256: str) -> Atlas:
            locators, stages, lean = (
                [Stage.from_stored(stored[name][str(i)]) for i in range(len(stored[name]))] for name in GROUPS
            )
            return cls(stored["mean_shape"], stored["modes"].astype(np.float64), locators, stages, lean, sha256)

        return FORMAT.read(path, build)


@cache
def shipped_atlas() -> Atlas:
    return Atlas.load(Path(str(files("gpucad.calcium") / "models" / "anatomy.h5")))
