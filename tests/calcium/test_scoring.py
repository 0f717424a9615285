"""The scoring rule and slab averaging, on volumes small enough to work out by hand."""

import numpy as np
import pytest

from gpucad import RefusedError, Rule, Scan, score_calcium
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.io.marks import Mark
from gpucad.scan import axial_affine


def block(increment=3.0):
    voxels = np.full((6, 60, 60), 30, np.int16)
    voxels[:, :4] = -1000
    return Scan(voxels, axial_affine((increment, 0.5, 0.5)))


def score(scan, *marks, **options):
    points = [Mark((x / 2, y / 2, z * scan.spacing_mm[0]), label) for z, y, x, label in marks]
    return score_calcium(scan, marks=points, backend="cpu", **options)


@pytest.mark.parametrize(
    ("peak", "weight"), [(130, 1), (199, 1), (200, 2), (299, 2), (300, 3), (399, 3), (400, 4), (3000, 4)]
)
def test_weights(peak, weight):
    scan = block()
    scan.voxels[2, 20:24, 20:22] = 130
    scan.voxels[2, 20, 20] = peak
    assert score(scan, (2, 21, 21, "LAD")).agatston == 2 * weight


def test_each_piece_of_a_slice_has_its_own_weight_and_least_area():
    scan = block(2.5)
    scan.voxels[2, 20:22, 20:32] = 150  # 6 mm2, which joins the three pieces above it.
    scan.voxels[3, 20:22, 20:22] = 450  # 1 mm2
    scan.voxels[3, 20:22, 25:27] = 210  # 1 mm2
    scan.voxels[3, 20, 29:32] = 900  # 0.75 mm2
    result = score(scan, (2, 20, 24, "left anterior descending"), rule=Rule(mass_factor=0.8))
    assert result.agatston == pytest.approx((6 + 4 + 2) * 2.5 / 3)
    assert result.volume_mm3 == pytest.approx(35 * 0.625)
    assert result.mass_mg == pytest.approx(0.8 * 0.625e-3 * (24 * 150 + 4 * 450 + 4 * 210 + 3 * 900))
    assert (result.lesions[0].point_mm, result.cac_drs) == ([14.5, 10, 7.5], "A1/N1")
    assert score(scan, (2, 20, 24, "LAD"), rule=Rule(min_area_mm2=0)).agatston == pytest.approx(15 * 2.5 / 3)
    assert score(scan, (3, 20, 20, "LAD"), rule=Rule(threshold_hu=200)).agatston == pytest.approx(4 * 2.5 / 3)


def test_sharing_an_object_among_arteries_keeps_its_total():
    scan = block()
    scan.voxels[2, 20:22, 10:50] = 150
    scan.voxels[2, 20, 10] = 500
    whole, shared = (
        score(scan, (2, 20, 12, "LAD")),
        score(scan, (2, 20, 12, "LM"), (2, 20, 47, "LAD"), (2, 21, 47, "lad")),
    )
    assert whole.agatston == shared.agatston == 80
    assert (shared.arteries["LM"].agatston, len(shared.lesions), shared.mass_mg) == (40, 2, None)
    assert score(scan, (2, 20, 12, "aorta"), (2, 20, 47, "LAD")).agatston == 10
    for marks, cause in (
        ((), "no heart"),
        ([(2, 50, 50, "aorta")], "hits no"),
        ([(2, 20, 12, "LAD"), (2, 20, 12, "aorta")], "Keep one"),
    ):
        with pytest.raises(RefusedError, match=cause):
            score(scan, *marks)


@pytest.mark.parametrize(
    ("mark", "cause"),
    [
        ((2, 50, 50, "LAD"), "hits no calcium"),
        ((2, 20, 900, "LAD"), "hits no calcium"),
        ((2, 20, 20, "LDA"), "not known"),
    ],
)
def test_bad_marks_are_refused(mark, cause):
    scan = block()
    scan.voxels[2, 20:24, 20:22] = 300
    assert score(scan, (2, 20, 18, "RCA")).agatston == 6  # A near miss is fine.
    with pytest.raises(RefusedError, match=cause):
        score(scan, mark)


@pytest.mark.parametrize("increment", [0.5, 0.625, 1.0, 1.25, 2.0, 2.39])
def test_slabs_are_overlap_weighted_means(backend, increment):
    voxels = np.random.default_rng(0).integers(-3000, 2000, (23, 3, 4)).astype(np.int16)
    slabs = to_slabs(Scan(voxels, axial_affine((increment, 1, 1), (0, 0, 50))), backend)
    fine = np.repeat(voxels.clip(-1024), round(increment * 200), axis=0)
    expected = fine[: len(fine) // 600 * 600].reshape(-1, 600, 3, 4).mean(axis=1)
    np.testing.assert_array_equal(backend.to_host(slabs.hu), np.rint(expected))
    assert slabs.origin_lps[2] == pytest.approx(50 - increment / 2 + 1.5)


def test_slices_are_kept_up_to_5_mm(cpu):
    for increment in (2.4, 5.0):
        assert len(to_slabs(block(increment), cpu).hu) == 6
    with pytest.raises(RefusedError, match="too thick"):
        to_slabs(block(5.1), cpu)
