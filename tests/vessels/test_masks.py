"""A mask gives one result, however it is labelled, layered or cropped."""

import numpy as np
import pytest
from scipy import ndimage

from gpucad import Scan, analyze_vessels, read_scan
from gpucad.scan import axial_affine, regrid
from gpucad.vessels.lumen.masks import mask_background

Z, Y, X = np.ogrid[:130, :30, :60]
NARROWED = (np.hypot(Y - 14.5, X - 29.5) < 6.2 * (1 - 0.6 * np.exp(-(((Z - 65) / 10) ** 2)))) & (Z > 5) & (Z < 124)
"""A straight vessel with a stenosis. It fills three quarters of its box, and runs along four of its faces."""
SLANTED = (np.hypot(Y - 14.5, (X - 10 - 0.3 * Z) * 0.96) < 6.2) & (Z < 130)
"""It crosses the first and the last slice at an angle."""


def scan_of(voxels):
    return Scan(voxels, axial_affine(0.4))


def cropped(scan):
    (box,) = ndimage.find_objects((scan.voxels != 0).view(np.uint8))
    return Scan(scan.voxels[box], regrid(scan.affine, [side.start for side in box]))


def summary(scan, backend="cpu"):
    result = analyze_vessels(scan, backend=backend)
    np.testing.assert_array_equal(result.mask(), scan.voxels != 0)
    sections = result.detail.tree.sections
    return (
        result.provenance["kind"],
        [finding.kind for finding in result.findings],
        [result.length_mm, np.median(sections.diameter), sections.reliable.mean()],
    )


def assert_alike(found, expected):
    assert found[:2] == expected[:2] and found[2] == pytest.approx(expected[2], rel=0.01)


@pytest.fixture(scope="module")
def plain():
    found = summary(scan_of(NARROWED))
    assert found[:2] == ("mask", ["stenosis"])
    return found


LABELS = {
    "one": np.uint8(1),
    "two": (1 + (Z > 60)).astype(np.uint8),
    "hundreds": (1 + Z // 4 * 200 + Y // 5 * 12 + X // 5).astype(np.int16),
    "one a slice, as floats": (1 + Z).astype(np.float32),
    "small beside huge": (1 + Z // 10 * 1_000_003).astype(np.uint32),
}


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("labels", LABELS)
def test_labels_and_margins_change_nothing(plain, labels, crop):
    scan = scan_of(NARROWED * LABELS[labels])
    assert_alike(summary(cropped(scan) if crop else scan), plain)


def test_a_cropped_mask_on_either_backend(plain, backend):
    assert_alike(summary(cropped(scan_of(NARROWED)), backend), plain)


def test_sections_that_a_box_cuts_are_not_trusted_even_with_a_margin():
    for voxels in (SLANTED, np.pad(SLANTED, 8)):
        image = analyze_vessels(scan_of(voxels), backend="cpu").detail.tree.image
        assert sorted(image.cuts.T.tolist()) == [[False, False], [False, False], [True, True]]
    assert_alike(summary(scan_of(np.pad(SLANTED, 8))), summary(scan_of(SLANTED)))


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_clipped_8_bit_angiogram_is_no_mask(repeats):
    wide = ndimage.gaussian_filter(1.0 * (np.hypot(Y - 14.5, X - 29.5) + 0 * Z < 11), 1.0)
    noisy = 500 * wide - 60 + np.random.default_rng(0).normal(0, 15, wide.shape)
    values = noisy.clip(0, 255).astype(np.uint8).repeat(repeats, 1).repeat(repeats, 2)
    assert np.mean(values[values > 0] == 255) > 0.6
    assert mask_background(values) is None


def test_a_vessel_inside_a_flat_tissue_is_no_mask():
    assert mask_background((40 * (np.hypot(Y - 14.5, (X - 29.5) / 2) < 14) + 200 * NARROWED).astype(np.uint8)) is None


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("name", ["dsa-aneurysm", "mra-head"])
def test_real_8_bit_angiograms_are_no_masks(data, name, repeats):
    values = read_scan(data / "vessels" / f"{name}.nii.gz").voxels[30:110, 60:170, 60:170]
    assert mask_background(values.repeat(repeats, 1).repeat(repeats, 2)) is None
