"""Large, dense volumes, labelled again and again on the GPU and held against SciPy.

A race in a union-find shows only when many blocks merge into one object at once, and then only sometimes. Emulation
runs one block at a time, and compute-sanitizer's racecheck watches only shared memory, which these kernels do not use.
"""

import numpy as np
import typer
from numpy.testing import assert_array_equal

from gpucad.backends import Backend, get_backend
from gpucad.backends.rows import neighbours_or_self
from gpucad.doctor import check_labelling, check_neighbours

DENSITIES = (0.1, 0.4, 0.9)
"""Where 26-connected objects begin to span the volume; where 8-connected pieces begin to span a slice; nearly solid."""
THRESHOLD = 130


def _labelled(volume: np.ndarray, backend: Backend) -> list[np.ndarray]:
    on_device = backend.upload(volume)
    runs = backend.label(on_device, THRESHOLD)
    tables = (each.table for each in backend.statistics(on_device, runs))
    return [backend.to_host(each) for each in (runs.piece, runs.piece_object, *tables)]


def _rooted(volume: np.ndarray, backend: Backend) -> list[np.ndarray]:
    index = backend.upload(np.flatnonzero(volume >= THRESHOLD))
    return [backend.to_host(backend.roots(neighbours_or_self(index, volume.shape, backend)[1][:13]))]


def main(side: int = 320, repeats: int = 25) -> None:
    """The first result is checked against SciPy, and every repeat must equal it."""
    backend, rng = get_backend("cuda"), np.random.default_rng(0)
    for density in DENSITIES:
        volume = ((rng.random((side,) * 3) < density) * rng.integers(THRESHOLD, 999, (side,) * 3)).astype(np.int16)
        corner = np.ascontiguousarray(volume[: side // 2, : side // 2, : side // 2])  # Its table has 26 rows a voxel.
        for check, operation, given in ((check_labelling, _labelled, volume), (check_neighbours, _rooted, corner)):
            first = operation(given, backend)
            check(backend, given)
            for _ in range(repeats):
                for again, expected in zip(operation(given, backend), first, strict=True):
                    assert_array_equal(again, expected)
        print(f"{side}³ at a density of {density}: {repeats} repeats agree with SciPy")


if __name__ == "__main__":
    typer.run(main)
