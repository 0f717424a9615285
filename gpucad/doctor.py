"""Checks of a backend, and the libraries behind it, against NumPy and SciPy on this machine."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from gpucad.backends import Backend, get_backend
from gpucad.backends.rows import neighbours_or_self
from gpucad.backends.tables import FORWARD, Boxes, Lattice, Statistics, run_voxels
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
        (Statistics(backend.to_host(each.table)) for each in backend.statistics(on_device, runs)),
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
    index, boxes = np.ravel_multi_index(tuple(points.T), volume.shape), Boxes.of([[(each, 1.0)] for each in extents])
    found = backend.to_host(backend.box_features(integral, volume.shape, backend.upload(index), boxes))
    starts = (points[:, None] + extents[..., 0]).clip(0, np.array(volume.shape) - 1)
    stops = (points[:, None] + extents[..., 1]).clip(1, volume.shape)
    sums = [
        clipped[tuple(map(slice, *ends))].sum()
        for ends in zip(starts.reshape(-1, 3), stops.reshape(-1, 3), strict=True)
    ]
    assert_allclose((found * (stops - starts).prod(axis=2)).ravel(), sums, rtol=0, atol=1e-6)


def check_sampling(backend: Backend, volume: np.ndarray) -> None:
    """Samples against SciPy's nearest neighbours, and their linear maps against `einsum`."""
    rng, first = np.random.default_rng(0), (3, -1, 0)
    to_index, anchors, offsets = rng.normal(size=(3, 4)), rng.normal(9, 12, (7, 2, 3)), rng.normal(0, 5, (45, 3))
    places = (anchors[:, :, None] + offsets) @ to_index[:, :3].T + to_index[:, 3] - first
    expected = ndimage.map_coordinates(volume, np.moveaxis(places, -1, 0), order=0, mode="nearest")
    table, weights = rng.normal(size=(1 << 16, 2)), rng.normal(size=(7, 45 * 2, 4))
    lattice, on_device = Lattice(backend.upload(volume), backend.upload(to_index), first), backend.upload(anchors)
    for steps in (offsets, np.tile(offsets, (7, 2, 1, 1))):
        assert_array_equal(backend.to_host(backend.sample(lattice, on_device, backend.upload(steps))), expected)
    mapped = backend.regress(lattice, on_device, *map(backend.upload, (offsets, table, weights)))
    assert_allclose(backend.to_host(mapped), np.einsum("ptk,pko->pto", table[expected].reshape(7, 2, -1), weights))


def check_neighbours(backend: Backend, volume: np.ndarray, threshold: int = 130) -> None:
    """Neighbours against a dense volume of their places, and what they connect against SciPy's labels."""
    mask = volume >= threshold
    index = np.flatnonzero(mask)
    place = np.pad(np.where(mask, mask.cumsum().reshape(mask.shape) - 1, len(index)), 1, constant_values=len(index))
    expected = [place[tuple((np.argwhere(mask) + 1 + step).T)] for step in (*FORWARD, *-FORWARD)]
    table = backend.to_host(backend.neighbours(backend.upload(index), volume.shape))
    assert_array_equal(table, np.pad(expected, ((0, 0), (0, 1)), constant_values=len(index)))
    _, lowest, label = np.unique(ndimage.label(mask, np.ones((3, 3, 3)))[0][mask], True, True)
    root = backend.roots(neighbours_or_self(backend.upload(index), volume.shape, backend)[1][:13])
    assert_array_equal(backend.to_host(root), lowest[label])
    totals = backend.totals(root, backend.upload(np.stack([volume[mask], index])), len(index))
    assert_array_equal(
        backend.to_host(totals), [np.bincount(lowest[label], v, len(index)) for v in (volume[mask], index)]
    )


def check_calcium(backend: Backend) -> None:
    scan, _ = simulate_chest(shape=(44, 160, 160), field_mm=200)
    ours, reference = (score_calcium(scan, backend=each) for each in (backend, "cpu"))
    assert_array_equal(ours.backend, backend.name, str(ours.flags))
    assert_array_equal(ours.labels(), reference.labels())
    if not ours.agatston == reference.agatston > 0:
        raise AssertionError(f"it scores {ours.agatston}, and the cpu backend {reference.agatston}")


def check_vessels(backend: Backend) -> None:
    scan = angiogram(lumen_share([narrowed(curved(36, 4), 18, 60, 8)], (0.5, 0.5, 0.5)), np.random.default_rng(0))
    ours, reference = (analyze_vessels(scan, backend=each) for each in (backend, "cpu"))
    assert_array_equal(ours.backend, backend.name, str(ours.flags))
    assert_array_equal(ours.sections()["area_mm2"], reference.sections()["area_mm2"])
    assert_allclose([finding.figures["percent_stenosis"] for finding in ours.findings], [60], atol=4)


def check_classifiers(backend: Backend) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 6)).astype(np.float32)
    y, both = x[:, 0] * x[:, 1] > 0, (backend, get_backend("cpu"))
    ours, theirs = (each.to_host(nearest(x[:300], x[300:], 5, each)[0]) for each in both)
    assert_allclose(ours, theirs, atol=1e-2)
    ours, theirs = (Svm.fit(x, y, each, cost=4, gamma=0.2, positive_cost=2).score(x, each) for each in both)
    assert_allclose(ours, theirs, atol=0.05)


def check_filters(backend: Backend) -> None:
    """The backend's `ndimage` and `skimage` against SciPy."""
    image = np.random.default_rng(0).random((21, 30, 37), np.float32)
    expected, on_device = ndimage.gaussian_filter(image, 1.5, mode="nearest"), backend.upload(image)
    assert_allclose(
        backend.to_host(backend.ndimage.gaussian_filter(on_device, 1.5, mode="nearest")), expected, atol=1e-5
    )
    assert_allclose(backend.to_host(backend.skimage.filters.gaussian(on_device, sigma=1.5)), expected, atol=1e-5)


def examine(backend: Backend) -> Iterator[tuple[str, str, str]]:
    """Each check's name, verdict and remark."""
    volume = np.random.default_rng(0).integers(-1100, 300, (9, 45, 67), dtype=np.int16)
    checks: list[tuple[str, str, Callable[[Backend], None]]] = [
        ("Labelling and statistics", "", partial(check_labelling, volume=volume)),
        ("Integral volume and boxes", "", partial(check_boxes, volume=volume)),
        ("Sampling", "", partial(check_sampling, volume=volume)),
        ("Neighbours and totals", "", partial(check_neighbours, volume=volume)),
        ("Calcium pipeline", "", check_calcium),
        ("Cross-sections and vessel pipeline", "", check_vessels),
        ("ndimage and skimage", "", check_filters),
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
