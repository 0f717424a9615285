"""Real scans, changed as other patients and scanners would change them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from gpucad import RefusedError, Scan, read_scan, score_calcium
from gpucad.calcium.anatomy.faults import strays
from gpucad.scan import axial_affine, open_grid, regrid


@cache
def clean(data, name):
    return score_calcium(read_scan(data / "ct" / name).canonical(), backend="cpu")


def with_voxels(result, voxels):
    return score_calcium(replace(result.scan, voxels=np.rint(voxels).astype(np.int16)), backend="cpu")


def in_slice(scan, values, sigma_mm):
    return ndimage.gaussian_filter(values.astype("f4"), (0, *sigma_mm / scan.spacing_mm[1:]))


def grain(scan, sd):
    noise = in_slice(scan, np.random.default_rng(0).standard_normal(scan.voxels.shape), 0.5)
    return scan.voxels + noise * sd / noise.std()


@pytest.mark.parametrize("first", [(1, 0, 0), (7, 0, 11), (14, 0, 40)])
def test_where_the_volume_starts_changes_nothing(data, first):
    whole = clean(data, "acrin-pet-042")
    cut = Scan(whole.scan.voxels[tuple(slice(i, None) for i in first)], regrid(whole.scan.affine, first))
    result = score_calcium(cut, backend="cpu")
    assert (result.arteries, result.agatston_range) == (whole.arteries, whole.agatston_range)
    np.testing.assert_allclose(result.anatomy["heart_box_mm"], whole.anatomy["heart_box_mm"], atol=0.002)


def test_a_plate_on_the_heart_is_named_and_not_counted(data):
    healthy = clean(data, "lidc-0002.nii.gz")
    scan, (low, high) = healthy.scan, np.array(healthy.anatomy["heart_box_mm"])
    z, y, x = open_grid(scan.voxels.shape, scan.affine)
    depth = np.array([ndimage.distance_transform_edt(plane > -400, scan.spacing_mm[1:]) for plane in scan.voxels])
    near = (x - high[0]) ** 2 + (y - (low + high)[1] / 2) ** 2 + (z - (2 * low + high)[2] / 3) ** 2 < 22**2
    result = with_voxels(healthy, scan.voxels + in_slice(scan, 700 * (near & (depth > 1.5) & (depth < 4.5)), 0.7))
    assert result.agatston == 0 and result.totals("pericardium").agatston > 500


def test_with_no_fat_the_outline_stays_behind_the_chest_wall(data):
    usual = clean(data, "nlst-101287")
    smooth = in_slice(usual.scan, usual.scan.voxels, 0.7)
    is_fat = ndimage.minimum_filter(smooth, (1, 5, 5)) > -300
    lean = with_voxels(usual, usual.scan.voxels + is_fat * (20 - smooth).clip(0))
    assert lean.anatomy["heart_box_mm"][0][1] == pytest.approx(usual.anatomy["heart_box_mm"][0][1], abs=6)
    assert lean.agatston == pytest.approx(usual.agatston, abs=10)


def test_an_outline_in_the_chest_wall_is_noticed(data):
    anatomy = clean(data, "lidc-0028.nii.gz").detail.survey.anatomy
    assert not strays(anatomy) and strays(replace(anatomy, shape=anatomy.shape - [0, 25, 0]))


def test_noise_is_not_counted_and_then_is_refused(data):
    healthy = clean(data, "lidc-0002.nii.gz")
    noisy = with_voxels(healthy, grain(healthy.scan, 45))
    assert noisy.agatston == 0
    with pytest.raises(RefusedError, match="too noisy"):
        with_voxels(healthy, grain(healthy.scan, 120))


def test_what_a_sharp_kernel_adds_goes_into_the_range(data):
    soft = clean(data, "lidc-0028.nii.gz")
    sharp = with_voxels(soft, 2.3 * soft.scan.voxels - 1.3 * in_slice(soft.scan, soft.scan.voxels, 1))
    assert sharp.anatomy["edge_steepness"] > soft.anatomy["edge_steepness"] + 0.3
    assert sharp.agatston_range[0] < 0.8 * sharp.agatston and sharp.needs_review


def test_nothing_on_thick_slices_is_not_a_sure_zero(data):
    thick, thin = clean(data, "lungdx-a0001-soft.nii.gz"), clean(data, "lidc-0002.nii.gz")
    assert (thick.agatston, thick.needs_review, thin.agatston_range, thin.needs_review) == (0, True, (0, 0), False)


@pytest.mark.parametrize("name", ["lidc-0295.nii.gz", "lidc-0002.nii.gz", "acrin-pet-042"])
def test_a_mirrored_scan_is_refused(data, name):
    with pytest.raises(RefusedError, match="left and right are exchanged"):
        with_voxels(clean(data, name), clean(data, name).scan.voxels[..., ::-1])


@pytest.mark.parametrize("shift_mm", [(25, 0, 0), (0, -25, 0), (0, 0, 35)])
def test_a_mask_that_misses_the_heart_is_refused(data, shift_mm):
    result = clean(data, "lidc-0295.nii.gz")
    low, high = np.array(result.anatomy["heart_box_mm"])
    ball = sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, int(n)) for n in (high - low)[::-1] / 2))) < 1.15
    fitting = score_calcium(result.scan, heart_mask=Scan(ball, axial_affine(2, low)), backend="cpu")
    assert fitting.agatston == pytest.approx(result.agatston, rel=0.05)
    with pytest.raises(RefusedError, match="does not fit the heart"):
        score_calcium(result.scan, heart_mask=Scan(ball, axial_affine(2, low + shift_mm)), backend="cpu")


def test_real_valves_are_scored_apart(data):
    mitral, aortic = (clean(data, name).to_json()["valves"] for name in ("nlst-101287", "4dlung-113.nii.gz"))
    assert mitral["mitral"]["agatston"] == pytest.approx(123.6, rel=0.15)
    assert aortic["aortic_valve"]["agatston"] >= 0.85 * 225.1


def test_a_diameter_that_is_out_of_view_is_null(data):
    whole = clean(data, "lidc-0028.nii.gz")
    y = int(np.argmax(open_grid(whole.scan.voxels.shape, whole.scan.affine)[1].ravel() > 30))
    cut = with_voxels(whole, whole.scan.voxels[:, :y]).anatomy
    assert (cut["ascending_diameter_mm"], cut["descending_diameter_mm"]) == (pytest.approx(33.2, abs=2), None)
