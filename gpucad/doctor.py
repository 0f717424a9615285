"""Checks of a backend, and the libraries behind it, against NumPy and SciPy on this machine."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from gpucad.backends import Backend, get_backend
from gpucad.backends.tables import Boxes, run_voxels
from gpucad.calcium.pipeline import score_calcium
from gpucad.learn.classifiers import Svm, nearest
from gpucad.simulate.chest import simulate_chest
from gpucad.simulate.vessels import angiogram, curved, lumen_share, narrowed
from gpucad.vessels.pipeline import analyze_vessels


def check_labelling(backend: Backend, volume: np.ndarray, threshold: int = 130) -> None:
    """Objects, pieces and their statistics against SciPy's."""
    on_device = backend.upload(volume)
    runs = backend.label(on_device, threshold)
    start, stop, piece, piece_object = map(backend.to_host, (runs.start, runs.stop, runs.piece, runs.piece_object))
    index, mask = run_voxels(start, stop), volume >= threshold
    assert_array_equal(index, np.flatnonzero(mask))
    within_slice = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
    for structure, ours, table in zip(
        (within_slice, np.ones((3, 3, 3))),
        (piece, piece_object[piece]),
        backend.statistics(on_device, runs),
        strict=True,
    ):
        expected = ndimage.label(mask, structure)[0].ravel()[index] - 1
        assert_array_equal(np.repeat(ours, stop - start), expected)
        hu, (z, y, x) = volume.ravel()[index], np.unravel_index(index, volume.shape)
        terms = [None, hu, x, y, x * x, x * y, y * y, z, x * z, y * z, z * z][: len(table.table) - 1]
        assert_array_equal(
            np.delete(table.table, 1, axis=0), [np.bincount(expected, term, len(table)) for term in terms]
        )
        order = np.lexsort((-hu.astype(int), expected))
        peaks = order[np.flatnonzero(np.diff(expected[order], prepend=-1))]
        assert_array_equal([table.peak_index, table.peak_hu], [index[peaks], hu[peaks]])


def check_boxes(backend: Backend, volume: np.ndarray) -> None:
    """The integral volume against `cumsum`, and box means against direct sums."""
    integral = backend.integral_volume(backend.upload(volume))
    clipped = volume.clip(-1024, 3071).astype(np.int64)
    padded = np.pad(
        clipped + 1024, [(1, size - side - 1) for size, side in zip(integral.shape, volume.shape, strict=True)]
    )
    assert_array_equal(backend.to_host(integral), padded.cumsum(0).cumsum(1).cumsum(2).astype(np.uint32))
    rng = np.random.default_rng(0)
    points, low = rng.integers(volume.shape, size=(37, 3)), rng.integers(-9, 5, (11, 3))
    extents = np.stack([low, low + rng.integers(1, 12, low.shape)], axis=2)
    found = backend.box_features(integral, volume.shape, points, Boxes.of([[(extent, 1.0)] for extent in extents]))
    starts = (points[:, None] + extents[..., 0]).clip(0, np.array(volume.shape) - 1)
    stops = (points[:, None] + extents[..., 1]).clip(1, volume.shape)
    sums = [
        clipped[tuple(map(slice, *ends))].sum()
        for ends in zip(starts.reshape(-1, 3), stops.reshape(-1, 3), strict=True)
    ]
    assert_allclose((found * (stops - starts).prod(axis=2)).ravel(), sums, rtol=0, atol=1e-6)


def check_calcium(backend: Backend) -> None:
    scan, _ = simulate_chest(shape=(44, 160, 160), field_mm=200)
    ours, reference = (score_calcium(scan, backend=each) for each in (backend, "cpu"))
    assert_array_equal(ours.labels(), reference.labels())
    if not ours.agatston == reference.agatston > 0:
        raise AssertionError(f"it scores {ours.agatston}, and the cpu backend {reference.agatston}")


def check_vessels(backend: Backend) -> None:
    scan = angiogram(lumen_share([narrowed(curved(36, 4), 18, 60, 8)], (0.5, 0.5, 0.5)), np.random.default_rng(0))
    ours, reference = (analyze_vessels(scan, backend=each) for each in (backend, "cpu"))
    assert_array_equal(ours.sections()["area_mm2"], reference.sections()["area_mm2"])
    assert_allclose([finding.figures["percent_stenosis"] for finding in ours.findings], [60], atol=4)


def check_classifiers(backend: Backend) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 6)).astype(np.float32)
    y, both = x[:, 0] * x[:, 1] > 0, (backend, get_backend("cpu"))
    ours, theirs = (nearest(x[:300], x[300:], 5, each)[0] for each in both)
    assert_allclose(ours, theirs, atol=1e-2)
    ours, theirs = (Svm.fit(x, y, each, cost=4, gamma=0.2, positive_cost=2).score(x, each) for each in both)
    assert_allclose(ours, theirs, atol=0.05)


def check_cucim(backend: Backend) -> None:
    from cucim.core.operations.morphology import distance_transform_edt

    mask = np.random.default_rng(0).random((21, 30, 37)) < 0.9
    assert_allclose(
        backend.to_host(distance_transform_edt(backend.upload(mask))), ndimage.distance_transform_edt(mask), atol=1e-4
    )


def examine(backend: Backend) -> Iterator[tuple[str, str, str]]:
    """Each check's name, verdict and remark."""
    volume = np.random.default_rng(0).integers(-1100, 300, (9, 45, 67), dtype=np.int16)
    checks: list[tuple[str, str, Callable[[Backend], None]]] = [
        ("Labelling and statistics", "", partial(check_labelling, volume=volume)),
        ("Integral volume and boxes", "", partial(check_boxes, volume=volume)),
        ("Calcium pipeline", "", check_calcium),
        ("Cross-sections and vessel pipeline", "", check_vessels),
        ("cuCIM", "cucim", check_cucim),
        ("cuML k-NN and SVM", "cuml", check_classifiers),
    ]
    for name, library, check in checks:
        if library and (backend.name != "cuda" or find_spec(library) is None):
            yield name, "not run", "it is not installed" if backend.name == "cuda" else "it needs the cuda backend"
            continue
        try:
            check(backend)
        except Exception as error:  # Any failure is a finding, and the other checks should still run.
            yield name, "FAILED", " ".join(f"{type(error).__name__}: {error}".split())[:200]
        else:
            yield name, "ok", ""
