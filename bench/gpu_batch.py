"""One simulated cohort through `gpucad batch` on each backend: the same scores, and the time of each."""

import json
import subprocess
import sys
import time
from pathlib import Path

import h5py
import typer
from numpy.testing import assert_array_equal

from gpucad.io.output import write_whole
from gpucad.io.volumes import nifti_bytes
from gpucad.simulate.chest import simulate_chest

PATIENTS = 2
"""Simulating a scan takes longer than scoring it, so the cohort repeats a few."""


def main(folder: Path, scans: int = 96, side: int = 512) -> None:
    for seed in range(PATIENTS):
        scan = simulate_chest(seed + 1, (46, side, side), field_mm=210)[0]
        content = nifti_bytes(scan.voxels, scan.affine)
        for number in range(seed, scans, PATIENTS):
            write_whole(folder / "archive" / f"{number}.nii.gz", content)
    scores = {}
    for backend in ("cuda", "cpu"):
        command = ["batch", "calcium", str(folder / "archive"), "-o", str(folder / backend), "--backend", backend]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gpucad", *command], check=True, stdout=subprocess.DEVNULL)
        print(f"{backend}: {scans} scans in {time.perf_counter() - started:.1f} s")
        with h5py.File(folder / backend / "cohort.h5") as store:
            assert_array_equal([json.loads(each)["backend"] for each in store["provenance"]], [backend] * scans)
            scores[backend] = store["scores/agatston"][:]
    assert_array_equal(*scores.values())


if __name__ == "__main__":
    typer.run(main)
