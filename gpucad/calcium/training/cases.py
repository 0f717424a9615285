"""A scan reduced to what training and evaluation need: its candidates, their features and its reference."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.result import Survey
from gpucad.calcium.scoring import CORONARY, NAMED
from gpucad.calcium.volume.quality import Quality
from gpucad.calcium.volume.search_box import Noise
from gpucad.calcium.volume.slabs import Grid
from gpucad.learn.features import Features
from gpucad.learn.store import Format, Stored

CACHE = Format("calcium feature cache")
"""Only the release that wrote one reads it, so its names are simply the fields'."""
CLASSES = (*CORONARY, *NAMED, "other")
AORTA, BONE, OTHER, UNSURE = CLASSES.index("aorta"), CLASSES.index("bone"), CLASSES.index("other"), -1
"""The coronary classes are those from 0 up to the aorta's."""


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
    standard_agatston: float | None = None
    """The total that 3 mm slices, a standard kernel and little noise would give, where that is known."""

    def lesion_at(self, index: np.ndarray) -> np.ndarray:
        """The lesion that holds each voxel, or -1."""
        place = np.searchsorted(self.index, index)
        return np.where(np.append(self.index, -1)[place] == index, np.append(self.lesion, -1)[place], -1)

    def kind_at(self, index: np.ndarray) -> np.ndarray:
        return np.append(self.kind, OTHER)[self.lesion_at(index)]

    def near(self, index: np.ndarray) -> "Reference":
        """Without the bone that is not among some voxels. Most of a skeleton is far from any candidate."""
        kept = (self.kind[self.lesion] != BONE) | np.isin(self.index, index)
        return replace(self, index=self.index[kept], hu=self.hu[kept], lesion=self.lesion[kept])


@dataclass(frozen=True)
class Case:
    id: str
    patient: str
    grid: Grid
    to_lps: np.ndarray
    """The slabs' affine."""
    quality: Quality
    candidates: Candidates
    features: Features
    reference: Reference

    @classmethod
    def of(cls, name: str, patient: str, found: Survey, reference: Reference) -> "Case":
        assert found.features
        slabs, features = found.slabs, Features(found.features.names, found.features.on_host)
        near = reference.near(found.candidates.index)
        return cls(name, patient, slabs.grid, slabs.to_lps, found.quality, found.candidates, features, near)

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
        tables = {
            "candidates": vars(self.candidates),
            "reference": vars(self.reference),
            "quality": asdict(self.quality),
        }
        return CACHE.to_bytes(vars(self) | tables | {"features": self.features.to_stored()})

    @classmethod
    def load(cls, path: Path) -> "Case":
        def build(stored: Stored, _: str) -> Case:
            shape, pixel_mm2, voxel_mm3 = stored["grid"]
            return cls(
                stored["id"],
                stored["patient"],
                (tuple(shape), pixel_mm2, voxel_mm3),
                stored["to_lps"],
                Quality(**stored["quality"] | {"noise": Noise(**stored["quality"]["noise"])}),
                Candidates(**stored["candidates"]),
                Features.from_stored(stored["features"]),
                Reference(**stored["reference"]),
            )

        return CACHE.read(path, build)
