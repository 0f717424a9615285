"""The result of scoring one scan."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.lesions.from_marks import Hit
from gpucad.calcium.scoring import ARTERIES, CORONARY, SCORED_APART, VALVES, cac_drs, risk_category
from gpucad.calcium.volume.quality import Quality
from gpucad.calcium.volume.slabs import Slabs
from gpucad.flag import Flag
from gpucad.io.marks import MarkSet
from gpucad.learn.features import Features
from gpucad.results import Seconds, Tabulated, millimetres
from gpucad.scan import Scan

FORMAT_VERSION = 1
COLUMNS = (
    *("agatston", "volume_mm3", "mass_mg", "risk_category", "cac_drs", *ARTERIES, "aorta_agatston", "corrected"),
    *("agatston_low", "agatston_high", "aortic_valve_agatston", "mitral_agatston"),
    *(DIAMETERS := ("ascending_diameter_mm", "descending_diameter_mm")),
)
LESION_COLUMNS = ("label", "artery", "probability", "agatston", "volume_mm3", "mass_mg", "peak_hu", "mean_hu")


@dataclass(frozen=True)
class Lesion:
    point_mm: list[float]
    """Its peak voxel, in LPS."""
    label: str
    probability: float
    """That it is coronary: 1 or 0 where a mark says so."""
    agatston: float
    volume_mm3: float
    mass_mg: float | None
    peak_hu: int
    mean_hu: float
    artery: str
    """Where it counts, or would if it were accepted."""
    marks_mm: list[list[float]]
    """The marks that select exactly this lesion."""

    def to_json(self) -> dict[str, Any]:
        return {
            "point_mm": self.point_mm,
            "label": self.label,
            "probability": self.probability,
            "agatston": self.agatston,
            "volume_mm3": self.volume_mm3,
            "mass_mg": self.mass_mg,
            "peak_hu": self.peak_hu,
            "mean_hu": self.mean_hu,
            "artery": self.artery,
            "marks_mm": self.marks_mm,
        }


@dataclass(frozen=True)
class Totals:
    agatston: float
    volume_mm3: float
    mass_mg: float | None

    def to_json(self) -> dict[str, Any]:
        return {"agatston": self.agatston, "volume_mm3": self.volume_mm3, "mass_mg": self.mass_mg}


@dataclass(frozen=True)
class Survey:
    """Everything that is measured in a scan before any lesion is judged."""

    slabs: Slabs
    anatomy: Anatomy | None
    """None, like `features`, only where marks are given and no heart is in view."""
    quality: Quality
    candidates: Candidates
    features: Features | None
    hits: list[Hit]
    identity: str
    marks: MarkSet | None


@dataclass(frozen=True)
class Detail:
    """What writers need beyond the figures."""

    scan: Scan
    survey: Survey
    lesion_of_voxel: np.ndarray
    """For each of the survey's candidate voxels, its place in `lesions`, or -1."""
    backend: Backend
    masks: tuple[str, ...] = ()
    """The paths of the user's own outlines."""


@dataclass(frozen=True)
class CalciumResult:
    """A scan's coronary calcium. Its totals and categories are properties, named as in result.json.

    Attributes:
        lesions: The coronary lesions by falling score, then the others that are worth listing.
        agatston_range: Where the total of a standard scan lies, 9 times in 10.
        mass_factor: The one that was used, or None, and then every mass is None.
        flags: Each with `code`, `message` and `review`.
        backend: "cpu" or "cuda": where it was computed.
        seconds: `read`, `compute` and `write`.
        provenance: The release, the models, the scan's identity and series, the rule and the slice handling.
        detail: What writers need. It may change between releases.
    """

    lesions: list[Lesion]
    agatston_range: tuple[float, float]
    mass_factor: float | None
    flags: list[Flag]
    backend: str
    seconds: Seconds
    provenance: dict[str, Any]
    detail: Detail = field(repr=False, compare=False)

    @property
    def scan(self) -> Scan:
        """The series that was scored."""
        return self.detail.scan

    @property
    def inputs(self) -> tuple[str, ...]:
        """The files that it was made from."""
        return self.scan.info.source, *self.detail.masks

    def totals(self, *labels: str) -> Totals:
        mine = [lesion for lesion in self.lesions if lesion.label in labels]
        mass = sum((lesion.mass_mg or 0.0 for lesion in mine), 0.0) if self.mass_factor else None
        return Totals(
            sum((lesion.agatston for lesion in mine), 0.0), sum((lesion.volume_mm3 for lesion in mine), 0.0), mass
        )

    @property
    def agatston(self) -> float:
        return self.totals(*CORONARY).agatston

    @property
    def volume_mm3(self) -> float:
        return self.totals(*CORONARY).volume_mm3

    @property
    def mass_mg(self) -> float | None:
        return self.totals(*CORONARY).mass_mg

    @property
    def arteries(self) -> dict[str, Totals]:
        return {artery: self.totals(artery) for artery in ARTERIES}

    @property
    def valves(self) -> dict[str, Totals]:
        return {valve: self.totals(valve) for valve in VALVES}

    @property
    def risk_category(self) -> int:
        return risk_category(self.agatston)

    @property
    def cac_drs(self) -> str:
        calcified = sum(totals.agatston > 0 for totals in self.arteries.values())
        return cac_drs(self.agatston, None if self.totals("coronary").agatston else calcified)

    @property
    def needs_review(self) -> bool:
        return any(flag.review for flag in self.flags)

    @property
    def anatomy(self) -> dict[str, Any]:
        """The heart's box, and the aorta's centres and diameters, all None where no heart is in view."""
        found = self.detail.survey
        anatomy, origin = found.anatomy, found.slabs.origin_lps
        return {
            "heart_box_mm": anatomy and millimetres(anatomy.heart.box + origin),
            "ascending_aorta_mm": anatomy and millimetres(anatomy.ascending.centres + origin),
            "descending_aorta_mm": anatomy and millimetres(anatomy.descending.centres + origin),
            **dict(zip(DIAMETERS, anatomy.diameters_mm if anatomy else (None, None), strict=True)),
            "blood_hu": found.quality.noise.blood_hu,
            "noise_sd": round(found.quality.noise.sd, 1),
            "edge_steepness": round(found.quality.steepness, 2),
        }

    def labels(self) -> np.ndarray:
        """A uint8 volume on the scan's own grid: 1 LM, 2 LAD, 3 LCX, 4 RCA, 5 coronary, 0 all else."""
        codes = [CORONARY.index(lesion.label) + 1 if lesion.label in CORONARY else 0 for lesion in self.lesions]
        values, found = np.array([*codes, 0], np.uint8)[self.detail.lesion_of_voxel], self.detail.survey
        return found.slabs.to_scan_grid(found.candidates.index[values > 0], values[values > 0], self.scan.voxels.shape)

    def tabulated(self) -> Tabulated:
        is_marked = self.provenance["marks"] is not None
        figures = {
            **self.totals(*CORONARY).to_json(),
            "risk_category": self.risk_category,
            "cac_drs": self.cac_drs,
            **{artery: totals.agatston for artery, totals in self.arteries.items()},
            **{f"{name}_agatston": self.detail.survey.anatomy and self.totals(name).agatston for name in SCORED_APART},
            **dict(zip(("agatston_low", "agatston_high"), self.agatston_range, strict=True)),
            **{name: size for name, size in self.anatomy.items() if name in DIAMETERS},
            "corrected": "yes" if is_marked else "no",
        }
        lesions = [{name: each.to_json()[name] for name in ("point_mm", *LESION_COLUMNS)} for each in self.lesions]
        found = self.detail.survey
        if found.features is None:
            return Tabulated(figures, lesions, (), None)
        brightest_first = np.argsort(-found.candidates.hu, kind="stable")
        lesion, first = np.unique(self.detail.lesion_of_voxel[brightest_first], return_index=True)
        peak_parts = found.candidates.part[brightest_first[first[lesion >= 0]]]
        return Tabulated(figures, lesions, found.features.names, found.features.on_host[peak_parts])

    def to_json(self) -> dict[str, Any]:
        """The content of result.json."""
        return {
            "format_version": FORMAT_VERSION,
            **self.totals(*CORONARY).to_json(),
            "agatston_range": list(self.agatston_range),
            "risk_category": self.risk_category,
            "cac_drs": self.cac_drs,
            "arteries": {artery: totals.to_json() for artery, totals in self.arteries.items()},
            "aorta": self.totals("aorta").to_json(),
            "valves": {valve: totals.to_json() for valve, totals in self.valves.items()},
            "lesions": [lesion.to_json() for lesion in self.lesions],
            "anatomy": self.anatomy,
            "flags": [flag.to_json() for flag in self.flags],
            "backend": self.backend,
            "seconds": self.seconds.to_json(),
            "provenance": self.provenance,
        }
