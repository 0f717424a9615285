"""Automatic scoring of a simulated chest."""

from dataclasses import replace

import numpy as np
import pytest
from dicom_writer import save, slices
from pydicom import uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpucad import RefusedError, Rule, Scan, score_calcium
from gpucad.calcium.model import shipped_model
from gpucad.calcium.training.evaluation import true_scores
from gpucad.geometry import resample
from gpucad.io.marks import Mark
from gpucad.scan import regrid, transform
from gpucad.simulate.chest import mean_heart, simulate_chest


def codes(result):
    return {flag.code for flag in result.flags}


def painted(scan, points, hu, radius_px=2):
    mask = np.zeros(scan.voxels.shape, bool)
    mask[tuple(np.rint(transform(np.linalg.inv(scan.affine), points)).astype(int).T)] = True
    mask = ndimage.binary_dilation(mask, np.ones((1, 3, 3)), radius_px)
    blurred = ndimage.gaussian_filter(mask * float(hu), (0, 0.7, 0.7))
    return replace(scan, voxels=np.maximum(scan.voxels, np.where(blurred > 40, blurred, -1024).astype(np.int16)))


def test_inserted_calcium_is_found_and_named(chest, scored, cpu):
    truth = true_scores(chest[1], scored.detail.survey.slabs.grid, cpu)
    assert scored.agatston == pytest.approx(truth.sum(), rel=0.03)
    assert scored.arteries["RCA"].agatston == pytest.approx(truth[chest[1].kind == 3].sum(), rel=0.03)
    assert scored.totals("aorta").agatston > 0
    assert np.count_nonzero(scored.labels()) * scored.detail.survey.slabs.voxel_mm3 == pytest.approx(scored.volume_mm3)


def test_a_healthy_heart_scores_zero():
    result = score_calcium(simulate_chest(3, (46, 200, 200), field_mm=210, diseased=False)[0], backend="cpu")
    assert (result.agatston, result.risk_category, result.cac_drs, result.flags) == (0, 1, "A0", [])


@pytest.mark.parametrize(("axes", "flip"), [((0, 1, 2), 0), ((2, 1, 0), 1), ((1, 2, 0), 2)])
def test_storage_order_changes_nothing(chest, scored, axes, flip):
    scan = chest[0]
    step = np.where(np.arange(3) == flip, -1, 1)
    affine = regrid(scan.affine, (np.array(scan.voxels.shape) - 1) * (step < 0), step)[:, [*axes, 3]]
    result = score_calcium(Scan(np.flip(scan.voxels, flip).transpose(axes).astype(np.float64), affine), backend="cpu")
    assert result.lesions == scored.lesions
    np.testing.assert_array_equal(result.labels(), np.flip(scored.labels(), flip).transpose(axes))


def test_marks_from_a_result_give_it_back(chest, scored):
    marks = [Mark(tuple(lesion.point_mm), lesion.label) for lesion in scored.lesions]
    assert score_calcium(chest[0], marks=marks, backend="cpu").arteries == scored.arteries


def test_fused_arteries_are_split_and_nothing_is_dropped_for_size(chest):
    heart, healthy = mean_heart(), simulate_chest(3, (46, 256, 256), field_mm=210, diseased=False)[0]
    tree = np.vstack(
        [
            resample(heart.courses[name][first:last], 90)
            for name, first, last in (("LM", 1, 3), ("LAD", 0, 8), ("LCX", 0, 6))
        ]
    )
    scan = painted(healthy, tree, 700)
    result = score_calcium(scan, backend="cpu")
    inserted = np.sum((scan.voxels >= 130) & (healthy.voxels < 130)) * result.detail.survey.slabs.voxel_mm3
    assert result.volume_mm3 > max(1387, 0.95 * inserted)
    assert min(result.arteries[name].volume_mm3 for name in ("LAD", "LCX")) > inserted / 4


def test_lesions_come_out_singly_from_noise_that_joins_up(chest, scored):
    noisy = chest[0].voxels + np.random.default_rng(0).normal(0, 90, chest[0].voxels.shape).astype(np.int16)
    labels = ndimage.label(noisy >= 130, np.ones((3, 3, 3)))[0]
    assert np.bincount(labels.ravel())[1:].max() > 100_000
    result = score_calcium(replace(chest[0], voxels=noisy), backend="cpu")
    assert result.volume_mm3 == pytest.approx(scored.volume_mm3, rel=0.4)  # Noise adds a fringe to each lesion.
    assert np.mean(result.labels()[scored.labels() > 0] > 0) > 0.7
    assert "high_noise" in codes(result)


def test_a_mark_on_bone_is_refused(chest):
    z, y, x = np.argwhere(chest[0].voxels[23:24, 200:] > 400)[0] + [23, 200, 0]
    with pytest.raises(RefusedError, match="far too large"):
        score_calcium(
            chest[0], marks=[Mark(tuple(transform(chest[0].affine, np.array([z, y, x]))), "LAD")], backend="cpu"
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v: v + 1024, "not Hounsfield"),
        (lambda v: (v - v.mean()) / v.std(), "not Hounsfield"),
        (lambda v: 2 * v, "darker than air"),
        (lambda v: 0.7 * v, "no lung"),
        (lambda v: v * (np.arange(46) != 30)[:, None, None], r"z = 22\.5 mm, through the heart, is blank"),
        (lambda v: v[:30], "heart is in view"),
        (lambda v: v.clip(-160, 240), "not Hounsfield"),
        (lambda v: v.clip(-1000, 150), "cut off at 150"),
        (lambda v: (v // 8 + 128).astype(np.uint8), "not Hounsfield"),
        (lambda v: np.where(v == 45, np.nan, v), "NaN"),
        (lambda v: np.where((v > 10) & (v < 100), v + 160, v), "contrast"),
        (lambda v: v[::-1, ::-1], "no heart"),
        (lambda v: v[:14], "no (whole )?heart"),
        (lambda v: np.where((v > -700) & (v < 300), -850, v), "no heart"),
    ],
)
def test_unscorable_scans_are_refused(chest, change, cause):
    with pytest.raises(RefusedError, match=cause):
        score_calcium(replace(chest[0], voxels=change(chest[0].voxels)), backend="cpu")


def test_flags(chest, scored):
    scan = chest[0]
    assert not codes(scored) - {"uncertain_lesion"}
    assert "unusual_voltage" in codes(score_calcium(replace(scan, info=replace(scan.info, kvp=100)), backend="cpu"))
    assert "metal" in codes(score_calcium(painted(scan, np.zeros((1, 3)), 3500), backend="cpu"))
    thick = ndimage.zoom(scan.voxels, (2 / 3, 1, 1), order=1)
    assert "thick_slices" in codes(score_calcium(Scan(thick, regrid(scan.affine, 0, (1.5, 1, 1))), backend="cpu"))
    cut = score_calcium(replace(scan, voxels=scan.voxels[16:]), backend="cpu")
    assert "heart_partly_out_of_view" in codes(cut) and cut.needs_review


@pytest.mark.parametrize(("degrees", "is_unusual"), [(10, False), (38, True)])
def test_a_heart_that_lies_oddly_is_unusual_anatomy(chest, degrees, is_unusual):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    result = score_calcium(Scan(chest[0].voxels, turn @ chest[0].affine), backend="cpu")
    assert [flag.review for flag in result.flags if flag.code == "unusual_anatomy"] == [True] * is_unusual


def test_a_non_coronary_mark_that_misses_is_passed_over_and_named(chest, scored):
    lesion = scored.lesions[0]
    marks = [Mark(tuple(lesion.point_mm), lesion.label), Mark((0, 0, 0), "aorta", origin="line 3")]
    result = score_calcium(chest[0], marks=marks, backend="cpu")
    assert result.agatston == lesion.agatston
    assert [(flag.code, flag.review, flag.message[:6]) for flag in result.flags] == [("mark_missed", False, "line 3")]
    assert score_calcium(chest[0], marks=marks[:1], backend="cpu").flags == []


def test_a_model_that_meets_other_candidates_than_it_was_trained_on_says_so(chest):
    other = replace(shipped_model(), trained_with=shipped_model().trained_with | {"anatomy_model_sha256": "another"})
    for options, named in (({"rule": Rule(110)}, "threshold_hu"), ({"model": other}, "anatomy_model_sha256")):
        flags = score_calcium(chest[0], backend="cpu", **options).flags
        assert [named in flag.message for flag in flags if flag.code == "model_trained_otherwise"] == [True]


def test_given_masks_replace_our_outlines(chest, scored):
    scan, box = chest[0], np.array(scored.anatomy["heart_box_mm"])
    points = transform(scan.affine, np.moveaxis(np.indices(scan.voxels.shape), 0, -1))
    heart = np.sum(((points - box.mean(axis=0)) / (0.55 * (box[1] - box[0]))) ** 4, axis=-1) < 1
    result = score_calcium(scan, heart_mask=Scan(heart, scan.affine), backend="cpu")
    np.testing.assert_allclose(
        result.anatomy["heart_box_mm"], [points[heart].min(axis=0), points[heart].max(axis=0)], atol=2.5
    )
    assert result.agatston == pytest.approx(scored.agatston, rel=0.1)
    with pytest.raises(RefusedError, match="outside the scan"):
        score_calcium(scan, aorta_mask=Scan(heart, regrid(scan.affine, 900)), backend="cpu")


def test_a_slice_may_be_missing_only_outside_the_heart(chest, scored, tmp_path):
    longer = Scan(np.pad(chest[0].voxels, ((6, 0), (0, 0), (0, 0)), "edge"), regrid(chest[0].affine, (-6, 0, 0)))
    paths = save(slices(longer), tmp_path)
    paths[1].unlink()
    result = score_calcium(tmp_path, backend="cpu")
    assert (result.agatston, "missing_slice" in codes(result)) == (pytest.approx(scored.agatston), True)
    paths[29].unlink()
    with pytest.raises(RefusedError, match=r"slice at z = 1\.5 mm"):
        score_calcium(tmp_path, backend="cpu")


def test_the_next_series_is_tried_when_contrast_has_no_tag(chest, scored, tmp_path):
    scan, study = chest[0], uid.generate_uid()
    enhanced = replace(scan, voxels=np.where(np.abs(scan.voxels - 55) < 45, scan.voxels + 200, scan.voxels))
    save(
        slices(enhanced, study, SeriesNumber=1) + slices(scan, study, SeriesNumber=2, ConvolutionKernel="LUNG"),
        tmp_path,
    )
    result = score_calcium(tmp_path, backend="cpu")
    assert (result.agatston, "series 2" in result.provenance["series_choice"]) == (pytest.approx(scored.agatston), True)
