"""Each custom operation, on both backends, against SciPy and plain NumPy."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import block_reduce

from gpucad.backends import cpu_label
from gpucad.backends.filters import add, block_means, enclosed, slide
from gpucad.backends.rows import Groups
from gpucad.backends.tables import Boxes, Lattice
from gpucad.calcium.features.derivatives import derivative_boxes
from gpucad.doctor import check_boxes, check_labelling, check_neighbours, check_sampling

SHAPES = [(1, 1, 1), (1, 1, 70), (3, 70, 1), (40, 2, 2), (2, 3, 31), (3, 16, 32), (4, 17, 33), (7, 35, 67)]


def speckled(shape, density, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < density, rng.integers(130, 140, shape), rng.integers(-2000, 130, shape)).astype(
        "i2"
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0, 0.04, 0.12, 0.5, 0.9, 1])
def test_labels_and_statistics_equal_scipys(backend, shape, density):
    check_labelling(backend, speckled(shape, density))


def test_extreme_values_and_a_negative_threshold(backend):
    volume = np.random.default_rng(1).integers(-32768, 32768, (3, 9, 41)).astype(np.int16)
    volume[0, 0, :2] = -32768, 32767
    check_labelling(backend, volume, threshold=-9000)


def test_a_view_that_is_not_aligned(backend):
    volume = speckled((4, 5, 37), 0.2)
    runs = backend.label(backend.upload(volume)[1:], 130)
    np.testing.assert_array_equal(backend.to_host(runs.start), cpu_label.label(volume[1:], 130).start)


@pytest.mark.parametrize("density", [0.002, 0.08, 0.4])
def test_objects_that_span_chunks(cpu, monkeypatch, density):
    monkeypatch.setattr(cpu_label, "CHUNK_VOXELS", 1)
    monkeypatch.setattr(cpu_label, "CHUNK_RUNS", 50)
    check_labelling(cpu, speckled((23, 19, 21), density))


@pytest.mark.parametrize("shape", SHAPES)
def test_box_sums_are_exact(backend, shape):
    check_boxes(backend, np.random.default_rng(2).integers(-3000, 5000, shape).astype(np.int16))


def test_sums_that_wrap_and_boxes_too_large_for_32_bits(cpu):
    volume = np.full((20, 300, 300), 3071, np.int16)
    check_boxes(cpu, volume)
    whole = Boxes.of([[(np.array([[0, 20], [0, 300], [0, 300]]), 1.0)]])
    assert cpu.box_features(cpu.integral_volume(volume), volume.shape, np.zeros(1, int), whole) == pytest.approx(3071)


@pytest.mark.parametrize("count", [0, 1, 60])
def test_derivatives_are_bit_identical(cpu, cuda, count):
    volume, boxes = speckled((9, 40, 45), 0.3), derivative_boxes((3.0, 0.7, 0.6))
    index = np.random.default_rng(3).integers(volume.size, size=count)
    ours, theirs = (
        b.to_host(b.box_features(b.integral_volume(b.upload(volume)), volume.shape, b.upload(index), boxes))
        for b in (cuda, cpu)
    )
    assert ours.shape == (count, 50)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("shape", [(2, 2, 2), (9, 21, 17)])
@pytest.mark.parametrize(("count", "rays"), [(0, 8), (1, 1), (45, 24)])
def test_sections_are_bit_identical(cpu, cuda, shape, count, rays):
    rng = np.random.default_rng(4)
    volume = ndimage.gaussian_filter(rng.normal(0, 3000, shape), 1).astype(np.int16)
    settings = rng.uniform([-300, 0.3, 0.1, 1, -1], [100, 2, 1, 15, 2], (count, 5)).clip([-300, 0, 0, 0, 0])
    planes = np.hstack(
        [rng.uniform(-2, np.array(shape) + 2, (count, 3)), rng.normal(0, 1, (count, 6)), settings]
    ).astype(np.float32)
    np.testing.assert_array_equal(
        cuda.to_host(cuda.sample_sections(cuda.upload(volume), cuda.upload(planes), rays)),
        cpu.sample_sections(volume, planes, rays),
    )


def test_sections_of_a_cone(backend):
    y, x = np.indices((41, 41)) - 20
    volume = np.stack([np.rint(3000 - 100 * np.hypot(x, y))] * 2).astype(np.int16)
    planes = np.array([[0.5, 20, 20, 0, 2, 0, 0, 0, 2, 2000, 3, 0.2, 9, 1]], np.float32)
    expected = np.array([5, 3000 * 10 - 200 * (6**3 - 4**3) / 3, 2200, 1800, 200])[:, None] * np.ones(12)
    found = backend.sample_sections(backend.upload(volume), backend.upload(planes), 12)
    np.testing.assert_allclose(backend.to_host(found)[:, 0], expected, rtol=0.02)


@pytest.mark.parametrize("shape", SHAPES)
def test_samples_are_the_nearest_voxels(backend, shape):
    check_sampling(backend, speckled(shape, 0.5))


def test_samples_halfway_go_to_the_even_voxel(backend):
    lattice = Lattice(
        backend.upload(np.arange(3, 9, dtype=np.int16)[:, None, None]), backend.upload(np.eye(3, 4)), (3, 0, 0)
    )
    anchors, offsets = (
        np.array([[4.0, 0, 0], [5, 0, 0]]),
        np.array([[-0.5, 0, 0], [0.5, 0, 0], [1e30, 0, 0], [-9, 0, 0]]),
    )
    found = backend.sample(lattice, backend.upload(anchors), backend.upload(offsets))
    assert backend.to_host(found).tolist() == [[4, 4, 8, 3], [4, 6, 8, 3]]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0, 0.12, 0.5, 1])
def test_neighbours_and_what_they_connect(backend, shape, density):
    check_neighbours(backend, speckled(shape, density))


@pytest.mark.parametrize("shape", SHAPES[2:])
def test_filters_equal_the_libraries(backend, shape):
    volume, factors = speckled(shape, 0.1), [min(side, n) for side, n in zip(shape, (2, 1, 3), strict=True)]
    on_device, mask, window = backend.upload(volume), volume >= 130, np.ones((1, 3, 5))
    sums = slide(on_device.astype(np.int32), (1, 2), add, backend)
    np.testing.assert_array_equal(backend.to_host(sums), ndimage.correlate(volume.astype(int), window, mode="nearest"))
    grown = slide(on_device >= 130, (1, 2), add, backend)
    np.testing.assert_array_equal(backend.to_host(grown), ndimage.binary_dilation(mask, window))
    whole = volume[tuple(slice(side // n * n) for side, n in zip(shape, factors, strict=True))]
    means = block_means(on_device, factors, backend)
    np.testing.assert_array_equal(backend.to_host(means), np.floor(block_reduce(whole, tuple(factors), np.mean)))
    for axis in range(3):
        after_first, before_last = (np.maximum.accumulate(each, axis) for each in (mask, np.flip(mask, axis)))
        between = enclosed(on_device >= 130, axis, backend)
        np.testing.assert_array_equal(backend.to_host(between), after_first & np.flip(before_last, axis))


@pytest.mark.parametrize("count", [0, 1, 300])
def test_groups_are_numbered_as_by_unique(backend, count):
    key = np.random.default_rng(5).integers(40, size=count) << 36
    groups, (values, inverse) = Groups.by(backend.upload(key), backend), np.unique(key, return_inverse=True)
    np.testing.assert_array_equal(backend.to_host(groups.of_row), inverse)
    np.testing.assert_array_equal(key[backend.to_host(groups.example)], values)
