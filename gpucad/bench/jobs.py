"""What is timed, on what, and how each result is checked first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

from gpucad.backends import Backend, get_backend
from gpucad.backends.filters import add, slide
from gpucad.bench import peers
from gpucad.calcium.features.derivatives import derivative_boxes
from gpucad.calcium.pipeline import score_calcium
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.doctor import check_boxes, check_labelling
from gpucad.geometry import across
from gpucad.io import read_scan
from gpucad.scan import Scan, regrid
from gpucad.simulate.chest import simulate_chest
from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share
from gpucad.vessels.measure.sections import RAYS
from gpucad.vessels.pipeline import analyze_vessels

SIZES = ("small", "usual", "10x")
MAX_CANDIDATES = 5000


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable[[], Any]
    peers: Iterable[tuple[str, Callable[[], Any]]] = ()
    """Nothing is done for them unless they are run."""
    bytes_moved: int | None = None
    """The least that must be read and written."""


@cache
def simulated_chest(size: str) -> Scan:
    """`usual` is 50 x 512 x 512 with the noise of a screening scan, and `10x` the same in 500 thin slices."""
    if size == "10x":
        usual = simulated_chest("usual")
        return replace(
            usual, voxels=usual.voxels.repeat(10, axis=0), affine=regrid(usual.affine, (-0.45, 0, 0), (0.1, 1, 1))
        )
    return simulate_chest(
        1, (50, 512, 512) if size == "usual" else (50, 192, 192), field_mm=330 if size == "usual" else 220, noise_hu=28
    )[0]


@cache
def simulated_angiogram(size: str) -> Scan:
    """`usual` is 256 cubed, and `10x` ten of those side by side."""
    if size == "10x":
        return replace(simulated_angiogram("usual"), voxels=np.tile(simulated_angiogram("usual").voxels, (5, 2, 1)))
    side, voxel, generations = (256, 0.35, 4) if size == "usual" else (112, 0.6, 2)
    return angiogram(
        lumen_share(diseased_tree(1, generations)[0], (voxel,) * 3, shape=(side,) * 3),
        np.random.default_rng(0),
        noise=0.015,
    )


def calcium_jobs(scan: Scan, backend: Backend) -> Iterator[Job]:
    host, cpu, is_gpu = scan.canonical().voxels, get_backend("cpu"), backend.name != "cpu"
    host = np.ascontiguousarray(host if host.dtype == np.int16 else to_slabs(scan, cpu).hu)
    volume, middle = backend.upload(host), np.ascontiguousarray(host[len(host) // 2 :][:4, ::2])
    check_labelling(backend, middle)
    yield Job(
        "labelling with statistics",
        lambda: backend.to_host(backend.statistics(volume, backend.label(volume, 130))[1].table),
        peers.gpu_labelling(volume) if is_gpu else peers.labelling(host),
        host.nbytes,
    )
    check_boxes(backend, middle)
    yield Job(
        "integral volume",
        lambda: backend.integral_volume(volume),
        peers.gpu_integral(volume) if is_gpu else peers.integral(host),
        3 * host.nbytes,
    )

    sums = backend.to_host(slide(backend.upload(middle), (1, 1), add, backend))
    assert_array_equal(sums, peers.window_sums(middle, cpu))
    yield Job(
        "3 x 3 sums",
        lambda: backend.map(
            lambda chunk: slide(volume[chunk], (1, 1), add, backend), backend.chunks(len(host), host[0].nbytes)
        ),
        [("cupyx" if is_gpu else "SciPy", lambda: peers.window_sums(volume, backend))],
        2 * host.nbytes,
    )

    peaks = backend.statistics(volume, backend.label(volume, 130))[1].peak_index
    peaks = peaks[:: len(peaks) // MAX_CANDIDATES + 1].copy()
    points = np.stack(np.unravel_index(backend.to_host(peaks), host.shape), axis=1)
    spacing = scan.canonical().spacing_mm
    boxes = derivative_boxes(tuple(spacing.tolist()))
    yield Job(
        "50 derivatives, integral included",
        lambda: backend.box_features(backend.integral_volume(volume), host.shape, peaks, boxes),
        () if is_gpu else peers.gaussian_derivatives(host, spacing, points),
    )
    assert_array_equal(score_calcium(scan, backend=backend).labels(), score_calcium(scan, backend=cpu).labels())
    labelling_alone = ((f"{name}, labelling alone", call) for name, call in peers.cc3d_statistics(host))
    yield Job(
        "calcium, array to scores", lambda: score_calcium(scan, backend=backend), () if is_gpu else labelling_alone
    )


def vessel_jobs(scan: Scan, backend: Backend) -> Iterator[Job]:
    result = analyze_vessels(scan, backend=backend)
    tree, is_gpu = result.detail.tree, backend.name != "cpu"
    if is_gpu:
        assert_array_equal(tree.sections.area, analyze_vessels(scan, backend="cpu").detail.tree.sections.area)
    image, lines = tree.image, tree.lines
    settings = image.levels.at(0.5), 0.6 * image.voxel_mm, 3 * lines.radius + 1, 2 * image.voxel_mm
    axes = across(lines.tangents)
    yield Job("cross-sections", lambda: image.cast(lines.points, axes, settings, RAYS))
    if image.kind == "volume":
        yield Job(
            "vessels, from a volume",
            lambda: analyze_vessels(scan, backend=backend),
            () if is_gpu else peers.vmtk_chain(tree),
        )
    mask = replace(scan, voxels=np.ascontiguousarray(result.mask())) if image.kind == "volume" else scan
    yield Job(
        "vessels, from a mask", lambda: analyze_vessels(mask, backend=backend), () if is_gpu else peers.skeletons(mask)
    )


def reading_jobs(path: Path, scan: Scan) -> Iterator[Job]:
    yield Job(
        "reading", lambda: read_scan(path), peers.dicom_reading(path) if scan.info.frames and path.is_dir() else ()
    )
