"""Real scans, changed in ways that must not change their score unnoticed.

None of these is made with the simulator's code, so training has seen none of them.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from gpucad import RefusedError, Scan, score_calcium
from gpucad.backends import HOST
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.landmarks import ROWS, centre_of
from gpucad.calcium.model import CalciumModel
from gpucad.calcium.result import CalciumResult
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.geometry import unit
from gpucad.scan import open_grid, regrid, transform
from training.calcium_checks import is_off
from training.patients import Patient
from training.processes import in_processes

MARGIN_MM, CUTS_MM = 50, (30, 45, 70)
"""Beyond the traced heart. A cut at the side is 30 mm further out."""
PLATE_WAYS = ((0.8, 0.5, -0.2), (1, -0.3, -0.1), (-1, -0.1, -0.2), (0.9, 0.2, 0.3))
Change = Iterator[tuple[str, Scan]]


def _cut(scan: Scan, low_mm: np.ndarray, high_mm: np.ndarray) -> Scan:
    low, high = transform(np.linalg.inv(scan.affine), np.array([low_mm, high_mm])).clip(0).astype(int)
    return Scan(scan.voxels[tuple(map(slice, low, high))], regrid(scan.affine, low))


def _plus(scan: Scan, hu: np.ndarray) -> Scan:
    return replace(scan, voxels=np.rint(scan.voxels + hu).astype(np.int16))


def _blurred(scan: Scan, hu: np.ndarray, mm: Any) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter(hu.astype(np.float32), mm / scan.spacing_mm))


def _apart(scan: Scan, point: np.ndarray, scale: Any = (1, 1, 1)) -> np.ndarray:
    return np.asarray(
        np.sqrt(
            sum(
                (s * (axis - at)) ** 2
                for axis, at, s in zip(open_grid(scan.voxels.shape, scan.affine)[::-1], point, scale, strict=True)
            )
        )
    )


def _plates(scan: Scan, shape: np.ndarray, rng: np.random.Generator) -> Change:
    """A rind of calcium under the lung, wherever the heart borders on it."""
    soft, heart = _blurred(scan, scan.voxels, 1) > -400, shape[ROWS["heart"]]
    for way in PLATE_WAYS:
        spot = heart[np.argmax(unit(heart - centre_of(shape)) @ unit(np.array(way)))]
        near = _apart(scan, spot) < rng.uniform(10, 22)
        depth = np.zeros(soft.shape, np.float32)
        for z in np.flatnonzero(near.any(axis=(1, 2))):
            depth[z] = ndimage.distance_transform_edt(soft[z], scan.spacing_mm[1:])
        rind = near & (depth > (under := rng.uniform(1, 3))) & (depth < under + rng.uniform(2, 4))
        if rind.any():
            yield "a plate under the lung", _plus(scan, _blurred(scan, rind * rng.uniform(400, 1000), 0.7))


def _without_fat(scan: Scan) -> Scan:
    smooth = ndimage.median_filter(scan.voxels, (1, 3, 3))
    is_fat = ndimage.binary_erosion(smooth > -250, np.ones((1, 5, 5))) & (smooth < 0)
    return _plus(scan, is_fat * (10.0 - smooth))


def _cartilage(scan: Scan, shape: np.ndarray, rng: np.random.Generator) -> Change:
    """Mottled bars just in front of the heart, with its fat and without."""
    rings, lean = shape[ROWS["heart"]].reshape(9, -1, 3), _without_fat(scan)
    yield "no fat", lean
    for name, base in (("cartilage", scan), ("cartilage and no fat", lean)):
        fronts = (ring[ring[:, 1].argmin()] - [0, rng.uniform(7, 11), 0] for ring in rings[3:8:2])
        bars = np.any([_apart(scan, front, (0.25, 1, 0.7)) < 4.5 for front in fronts], axis=0)
        mottle = _blurred(scan, rng.standard_normal(bars.shape), 1.5)
        yield name, _plus(base, _blurred(scan, bars * (120 + 500 * (mottle > 0.5 * mottle.std())), 0.6))


def _scanners(scan: Scan, rng: np.random.Generator) -> Change:
    white = rng.laplace(size=scan.voxels.shape).astype(np.float32)
    for sd, grain_mm in ((40, (0, 0.4, 1.2)), (70, (1.5, 0.4, 0.4)), (100, (0, 0.25, 0.7))):
        grain = _blurred(scan, white, np.array(grain_mm))
        yield f"streaky, heavy-tailed noise of {sd} HU", _plus(scan, grain * (sd / grain.std()))
    window = (1, *(2 * np.rint(1.4 / scan.spacing_mm[1:]).astype(int) + 1))
    yield "edges enhanced", _plus(scan, 1.3 * (scan.voxels - ndimage.uniform_filter(scan.voxels * 1.0, window)))
    yield "mirrored", replace(scan, voxels=scan.voxels[..., ::-1])


def _verdict(clean: CalciumResult, score: Callable[[Scan], CalciumResult], scan: Scan) -> str:
    try:
        result = score(scan)
    except RefusedError:
        return "refused"
    return ("wrong" if is_off(result.agatston, clean.agatston) else "right") + " in review" * result.needs_review


def _one_patient(patient: Patient, atlas_path: Path, model: CalciumModel) -> tuple[list[tuple[str, str]], list[float]]:
    atlas, rng = Atlas.load(atlas_path), np.random.default_rng(zlib.crc32(patient.id.encode()))
    slabs, heart = to_slabs(patient.scan(), HOST), patient.shape[ROWS["heart"]]
    whole, low, high = Scan(slabs.hu, slabs.to_lps), heart.min(axis=0), heart.max(axis=0)

    def score(scan: Scan) -> CalciumResult:
        return score_calcium(scan, backend=HOST, model=model, atlas=atlas)

    total = score(whole).agatston
    margins = [np.array(way) for mm in CUTS_MM for way in ((1e3, 1e3, mm), (mm + 30, 1e3, 1e3))]
    moves = [
        abs(score(_cut(whole, low - margin, high + margin)).agatston - total) / max(total, 1) for margin in margins
    ]
    scan = _cut(whole, low - MARGIN_MM, high + MARGIN_MM)
    clean = score(scan)
    changes = chain(
        [("none", scan)], _plates(scan, patient.shape, rng), _cartilage(scan, patient.shape, rng), _scanners(scan, rng)
    )
    return [(name, _verdict(clean, score, changed)) for name, changed in changes], moves


def change_figures(patients: list[Patient], atlases: list[Path], models: list[CalciumModel]) -> dict[str, Any]:
    """`wrong` is by more than 20% and 10 points from the unchanged scan's total."""
    jobs = [(patient, atlases[patient.fold], models[patient.fold]) for patient in patients if not patient.contrast]
    verdicts, moves = zip(*in_processes(_one_patient, jobs), strict=True)
    figures: dict[str, Any] = {}
    for name, verdict in chain(*verdicts):
        figures.setdefault(name, Counter())[verdict] += 1
    worst = np.max(moves, axis=0).round(4).reshape(-1, 2).tolist()
    return figures | {"largest_move_from_cutting_slices_and_columns": dict(zip(map(str, CUTS_MM), worst, strict=True))}
