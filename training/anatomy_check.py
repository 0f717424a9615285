"""How well the anatomy is found in patients whom the atlas never saw."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gpucad import read_scan
from gpucad.backends import get_backend
from gpucad.calcium.anatomy import Anatomy, find_anatomy
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.landmarks import ROWS
from gpucad.calcium.anatomy.pyramid import Pyramid
from gpucad.calcium.scoring import ARTERIES
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.geometry import resample
from training.patients import Patient


def anatomy_of(path: Path, atlas: Atlas) -> tuple[Anatomy, np.ndarray]:
    backend = get_backend("cpu")
    slabs = to_slabs(read_scan(path), backend)
    return find_anatomy(Pyramid.of(slabs, backend), atlas), slabs.origin_lps


def against_table(row: dict[str, str], anatomy: Anatomy, origin: np.ndarray) -> dict[str, float]:
    """Box overlap and aorta errors against a row of anatomy.csv."""
    theirs = np.array([[float(row[f"heart_{axis}{end}"]) for axis in "xyz"] for end in "01"])
    ours = anatomy.heart.box + origin
    shared = np.prod((np.minimum(ours[1], theirs[1]) - np.maximum(ours[0], theirs[0])).clip(0))
    figures = {"box_iou": shared / (np.prod(ours[1] - ours[0]) + np.prod(theirs[1] - theirs[0]) - shared)}
    for key, tube in (("asc", anatomy.ascending), ("desc", anatomy.descending)):
        centre = tube.centre_at(np.array([float(row["aorta_z"]) - origin[2]]))[0] + origin
        figures[f"{key}_mm"] = np.linalg.norm(centre[:2] - [float(row[f"{key}_x"]), float(row[f"{key}_y"])])
    for key, size in zip(("asc", "desc"), anatomy.diameters_mm, strict=True):
        figures[f"{key}_diameter_mm"] = np.nan if size is None else size - float(row[f"{key}_diameter"])
    return {name: round(float(value), 2) for name, value in figures.items()}


def check_anatomy(patients: list[Patient], atlas_paths: list[Path], data: Path) -> dict[str, Any]:
    atlases = [Atlas.load(path) for path in atlas_paths]
    with open(data / "ct" / "anatomy.csv", encoding="utf-8") as file:
        rows = {row["scan"]: row for row in csv.DictReader(file)}
    table, errors = {}, []
    for patient in patients:
        atlas = atlases[patient.fold]
        if patient.id in rows:
            table[patient.id] = against_table(
                rows[patient.id], *anatomy_of(next((data / "ct").glob(f"{patient.id}*")), atlas)
            )
        anatomy, origin = anatomy_of(patient.path, atlas)
        traced = patient.shape - origin
        courses = [
            cdist(traced[ROWS[name]], resample(anatomy.shape[ROWS[name]], 100)).min(axis=1).mean() for name in ARTERIES
        ]
        errors.append([np.abs(anatomy.heart.nearest(traced[ROWS["heart"]])[0]).mean(), *courses])
    from_traces = dict(zip(("heart", *ARTERIES), np.mean(errors, axis=0).round(1).tolist(), strict=True))
    return {"anatomy_csv": table, "mean_mm_from_traces": from_traces}
