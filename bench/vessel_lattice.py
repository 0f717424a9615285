"""Time and memory on a mask that is all vessel and junction: a cubic lattice of 2.6 mm tubes, 8 mm apart."""

import resource
import time

import numpy as np
import typer

from gpucad import Scan, analyze_vessels
from gpucad.scan import axial_affine

PERIOD, RADIUS, VOXEL_MM = 16, 2.6, 0.5


def main(side: int = 256) -> None:
    squared = (np.arange(side) % PERIOD - PERIOD / 2 + 0.3) ** 2
    discs = squared[:, None] + squared < RADIUS**2
    inside, started = discs[None] | discs[:, None] | discs[:, :, None], time.perf_counter()
    result = analyze_vessels(Scan(inside, axial_affine(VOXEL_MM)), backend="cpu")
    seconds, peak_gib = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{inside.sum():,} voxels of lumen, {len(result.branches):,} branches: {seconds:.1f} s, {peak_gib:.2f} GiB")


if __name__ == "__main__":
    typer.run(main)
