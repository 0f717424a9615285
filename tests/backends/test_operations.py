"""Each custom operation, on both backends, against SciPy and plain NumPy."""

import numpy as np
import pytest
from scipy import ndimage

from gpucad.backends import cpu_label
from gpucad.backends.tables import Boxes
from gpucad.calcium.features.derivatives import derivative_boxes
from gpucad.doctor import check_boxes, check_labelling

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
    assert cpu.box_features(cpu.integral_volume(volume), volume.shape, np.zeros((1, 3), int), whole) == pytest.approx(
        3071
    )


@pytest.mark.parametrize("count", [0, 1, 60])
def test_derivatives_are_bit_identical(cpu, cuda, count):
    volume, boxes = speckled((9, 40, 45), 0.3), derivative_boxes((3.0, 0.7, 0.6))
    points = np.random.default_rng(3).integers(volume.shape, size=(count, 3))
    ours, theirs = (
        b.box_features(b.integral_volume(b.upload(volume)), volume.shape, points, boxes) for b in (cuda, cpu)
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
        cuda.sample_sections(cuda.upload(volume), planes, rays), cpu.sample_sections(volume, planes, rays)
    )


def test_sections_of_a_cone(backend):
    y, x = np.indices((41, 41)) - 20
    volume = np.stack([np.rint(3000 - 100 * np.hypot(x, y))] * 2).astype(np.int16)
    planes = np.array([[0.5, 20, 20, 0, 2, 0, 0, 0, 2, 2000, 3, 0.2, 9, 1]], np.float32)
    expected = np.array([5, 3000 * 10 - 200 * (6**3 - 4**3) / 3, 2200, 1800, 200])[:, None] * np.ones(12)
    np.testing.assert_allclose(backend.sample_sections(backend.upload(volume), planes, 12)[:, 0], expected, rtol=0.02)
