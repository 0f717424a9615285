"""A scan reduced to what training and evaluation need: its candidates, their features and its reference."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.result import Survey
from gpucad.calcium.scoring import CORONARY
from gpucad.learn.features import Features
from gpucad.learn.store import Format, Stored

CACHE = Format("calcium feature cache")
"""Only the release that wrote one reads it, so its names are simply the fields'."""
CLASSES = (*CORONARY, "aorta", "other")
AORTA, OTHER, UNSURE = len(CORONARY), len(CORONARY) + 1, -1


def class_of(label: str) -> int:
    return CLASSES.index(label) if label in CLASSES else OTHER


@dataclass(frozen=True)
class Reference:
    """The voxels that a reader, or the simulator, says are calcium. Everything else is taken not to be coronary."""

    index: np.ndarray  # [voxels], rising, flat into the slabs
    hu: np.ndarray  # [voxels]
    lesion: np.ndarray  # [voxels]
    kind: np.ndarray  # [lesions], an index into CLASSES, or UNSURE
    simulated: np.ndarray  # [lesions]

    def lesion_at(self, index: np.ndarray) -> np.ndarray:
        """The lesion that holds each voxel, or -1."""
        place = np.searchsorted(self.index, index)
        return np.where(np.append(self.index, -1)[place] == index, np.append(self.lesion, -1)[place], -1)

    def kind_at(self, index: np.ndarray) -> np.ndarray:
        return np.append(self.kind, OTHER)[self.lesion_at(index)]


@dataclass(frozen=True)
class Case:
    id: str
    patient: str
    shape: tuple[int, ...]
    pixel_mm2: float
    voxel_mm3: float
    candidates: Candidates
    features: Features
    reference: Reference

    @classmethod
    def of(cls, name: str, patient: str, found: Survey, reference: Reference) -> "Case":
        assert found.features
        slabs, features = found.slabs, Features(found.features.names, found.features.on_host)
        return cls(
            name, patient, slabs.hu.shape, slabs.pixel_mm2, slabs.voxel_mm3, found.candidates, features, reference
        )

    def targets(self) -> np.ndarray:
        """The class of each part. Bright voxels count for more, so that a halo of noise cannot outvote a lesion."""
        found = self.candidates
        votes = np.zeros((len(found.part_object), len(CLASSES) + 1))
        np.add.at(votes, (found.part, self.reference.kind_at(found.index)), found.hu - 100.0)
        total = votes.sum(axis=1)
        coronary = votes[:, :AORTA].sum(axis=1) >= total / 2
        kind = np.where(coronary, votes[:, :AORTA].argmax(axis=1), AORTA + votes[:, AORTA:UNSURE].argmax(axis=1))
        return np.where(~coronary & (votes[:, UNSURE] > total / 4), UNSURE, kind)

    def to_bytes(self) -> bytes:
        tables = {"candidates": vars(self.candidates), "reference": vars(self.reference)}
        return CACHE.to_bytes(vars(self) | tables | {"features": self.features.to_stored()})

    @classmethod
    def load(cls, path: Path) -> "Case":
        def build(stored: Stored, _: str) -> Case:
            grid = tuple(stored["shape"]), stored["pixel_mm2"], stored["voxel_mm3"]
            candidates, features = Candidates(**stored["candidates"]), Features.from_stored(stored["features"])
            return cls(stored["id"], stored["patient"], *grid, candidates, features, Reference(**stored["reference"]))

        return CACHE.read(path, build)
