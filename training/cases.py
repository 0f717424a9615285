"""Making and caching each patient's simulated and real cases."""

import zlib
from pathlib import Path

import numpy as np

from gpucad import RefusedError, Rule
from gpucad.backends import HOST
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.pipeline import survey
from gpucad.calcium.training.cases import Case
from gpucad.calcium.training.references import marked_reference
from gpucad.io.mark_choice import MarkChoice
from training.chests import chest_of
from training.habitus import Funnel
from training.patients import Patient
from training.processes import in_processes
from training.variants import variant

COUNTS = {"train": (81, 45), "test": (18, 9)}
"""Simulated scans for each patient scanned without contrast, and with."""
SUNKEN_EVERY, CLUMPED = 9, 1 / 3
"""The second is the share that is added to each count, with noise in clumps."""


def _make(patient: Patient, atlas_path: Path, folder: Path) -> list[str]:
    """Write a patient's cases, found with an atlas that never saw the patient. Returns the refusals."""
    atlas, refusals = Atlas.load(atlas_path), []
    chest = chest_of(patient, atlas)
    sunken = chest.sunken(Funnel.random(patient.shape, np.random.default_rng(zlib.crc32(patient.id.encode()))))

    def save(use: str, case: Case) -> None:
        (folder / use).mkdir(parents=True, exist_ok=True)
        (folder / use / f"{case.id}.h5").write_bytes(case.to_bytes())

    if not patient.contrast:
        scan = patient.scan()
        reference = marked_reference(
            survey(scan, HOST, atlas, Rule(), MarkChoice.of(patient.marks)), None, forgiving=True
        )
        save("real", Case.of(patient.id, patient.id, survey(scan, HOST, atlas, Rule()), reference))
    for use, counts in COUNTS.items():
        plain = counts[patient.contrast]
        for number in range(round(plain * (1 + CLUMPED))):
            name = f"{patient.id}-{use}-{number:02}"
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            scan, reference = variant(chest if number % SUNKEN_EVERY else sunken, rng, clumped=number >= plain)
            try:
                save(use, Case.of(name, patient.id, survey(scan, HOST, atlas, Rule()), reference))
            except RefusedError as error:
                refusals.append(f"{name}: {error}")
    return refusals


def make_cases(patients: list[Patient], atlas_paths: list[Path], folder: Path) -> list[str]:
    jobs = [(patient, atlas_paths[patient.fold], folder) for patient in patients]
    return [refusal for refusals in in_processes(_make, jobs) for refusal in refusals]


def load_cases(folder: Path, use: str) -> list[Case]:
    return [Case.load(path) for path in sorted((folder / use).glob("*.h5"))]
