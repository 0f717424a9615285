"""The traced patients: their scans, and their model-labelled traces as shapes."""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpucad import Scan, read_scan
from gpucad.calcium.anatomy.landmarks import COURSES, HEART_LEVELS, HEART_RAYS, SIZES
from gpucad.geometry import interpolate, resample
from gpucad.io.marks import Mark, read_marks
from training.fetch import GITHUB, fetch

TRACES = Path(__file__).parent / "traces"
FOLDS = 5
MITRAL = ("mitral_superior", "mitral_lateral", "mitral_inferior", "mitral_medial")
# Their public copies hold the series in DICOMweb form or only in part, so the reference folder's copy is read.
FROM_REFERENCE_FOLDER = ("nlst-101287", "acrin-pet-042", "lidc-0306")


def _ring(polygon: np.ndarray) -> np.ndarray:
    """Where evenly spaced rays from a polygon's centre leave it."""
    outline = resample(np.vstack([polygon, polygon[:1]]), 400)
    centre = outline.mean(axis=0)
    away = outline - centre
    angles = np.linspace(-np.pi, np.pi, HEART_RAYS, endpoint=False)
    radius = np.interp(angles, np.arctan2(away[:, 1], away[:, 0]), np.hypot(*away.T), period=2 * np.pi)
    return centre + radius[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)


@dataclass(frozen=True)
class Patient:
    id: str
    path: Path
    contrast: bool
    fold: int
    trace: dict[str, Any]
    marks: list[Mark]

    def scan(self) -> Scan:
        return read_scan(self.path)

    def circles(self, name: str, z: np.ndarray) -> np.ndarray:
        """x, y, z and diameter of the ascending or descending aorta at each height."""
        rows = np.array(sorted(self.trace[name], key=lambda row: row[2]), float)
        circles = interpolate(z, rows[:, 2], rows)
        circles[:, 2] = z
        return circles

    @cached_property
    def shape(self) -> np.ndarray:
        """The trace as the shape model's points, in LPS."""
        marks = {name: np.array(point, float) for name, point in self.trace["landmarks"].items()}
        outlines = sorted(self.trace["heart"], key=lambda outline: outline["z"])
        heights = np.array([outline["z"] for outline in outlines], float)
        top, bottom = marks["rpa"][2], min(heights[0], marks["bottom"][2] + 4)
        levels = bottom + (top - bottom) * np.linspace(1, 0, HEART_LEVELS) ** 1.2
        rings = interpolate(levels, heights, np.array([_ring(np.array(o["xy"], float)).ravel() for o in outlines]))
        parts = {
            "heart": np.column_stack([rings.reshape(-1, 2), np.repeat(levels, HEART_RAYS)]),
            "ascending": self.circles("ascending", np.linspace(marks["aortic_valve"][2] + 6, top + 10, 6))[:, :3],
            "descending": self.circles("descending", np.linspace(bottom, top + 10, 7))[:, :3],
            "aortic_valve": marks["aortic_valve"],
            "apex": marks["apex"],
            "mitral": np.array([marks[name] for name in MITRAL]),
            **{name: resample(np.array(self.trace["courses"][name], float), count) for name, count in COURSES.items()},
        }
        return np.vstack([parts[name] for name in SIZES])


def load_patients(data: Path, cache: Path, mirror: str = GITHUB) -> list[Patient]:
    """Every traced patient. Whole series that `cache` lacks are fetched from the repositories in SOURCES.csv."""
    with open(data / "SOURCES.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (TRACES / f"{row['id']}.json").exists()]
    known = read_marks(data / "ct" / "lesions.csv")
    cache.mkdir(parents=True, exist_ok=True)
    patients = []
    for place, row in enumerate(sorted(rows, key=lambda row: (row["contrast"], row["id"]))):
        name = row["id"]
        path = next((data / "ct").glob(f"{name}*")) if name in FROM_REFERENCE_FOLDER else cache / name
        if not path.exists():
            fetch(mirror.format(row["github"]), row["commit"].split(";")[-1], row["path"].split(";")[-1], path)
        trace = json.loads((TRACES / f"{name}.json").read_text(encoding="utf-8"))
        traced = [Mark(tuple(point), label, sure == "yes") for *point, label, sure in trace.get("calcium", [])]
        patients.append(
            Patient(
                name,
                path,
                row["contrast"] == "yes",
                place % FOLDS,
                trace,
                [mark for mark in known if mark.scan == name] or traced,
            )
        )
    return patients
