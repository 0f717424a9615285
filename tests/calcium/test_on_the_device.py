"""The calcium pipeline on the CUDA backend."""

from dataclasses import replace

import numpy as np
import pytest
from emulator.ledger import LEDGER

from gpucad import Mark, RefusedError, Rule, Scan, score_calcium, write_calcium
from gpucad.scan import regrid, transform
from gpucad.simulate.chest import simulate_chest


@pytest.fixture(scope="module")
def small():
    return simulate_chest(1, (46, 128, 128), field_mm=210)[0]


def thin_noisy_floats(scan):
    noise = np.random.default_rng(0).normal(0, 60, scan.voxels.shape).astype(np.float32)
    voxels = (scan.voxels + noise).repeat(2, axis=0)[:, ::-1].transpose(2, 1, 0)
    return Scan(voxels, regrid(scan.affine, (-0.25, scan.voxels.shape[1] - 1, 0), (0.5, -1, 1))[:, [2, 1, 0, 3]])


def ball(scan, radius_mm):
    points = transform(scan.affine, np.moveaxis(np.indices(scan.voxels.shape), 0, -1))
    return Scan(np.linalg.norm(points, axis=-1) < radius_mm, scan.affine)


def some_marks(scan):
    return [Mark(tuple(lesion.point_mm), "LCX") for lesion in score_calcium(scan, backend="cpu").lesions[:3]]


CASES = {
    "plain": lambda scan: (scan, {}),
    "thin, noisy, turned floats": lambda scan: (thin_noisy_floats(scan), {}),
    "nothing over the threshold": lambda scan: (scan, {"rule": Rule(1000)}),
    "no candidates": lambda scan: (scan, {"rule": Rule(600, 100)}),
    "a heart mask": lambda scan: (scan, {"heart_mask": ball(scan, 62)}),
    "marks": lambda scan: (scan, {"marks": some_marks(scan)}),
    "marks and no heart": lambda scan: (replace(scan, voxels=scan.voxels.clip(0)), {"marks": some_marks(scan)}),
}


@pytest.mark.parametrize("case", CASES)
def test_both_backends_give_the_same_result(cuda, small, case, assert_same_result):
    scan, options = CASES[case](small)
    result = score_calcium(scan, backend=cuda, **options)
    assert_same_result(result, score_calcium(scan, backend="cpu", **options))
    assert bool(result.lesions) != case.startswith("no")


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_a_scan_that_is_already_on_the_device(cuda, small, dtype, assert_same_result, tmp_path):
    result = score_calcium(Scan(cuda.upload(small.voxels.astype(dtype)), small.affine), backend=cuda)
    assert_same_result(write_calcium(result, tmp_path), score_calcium(small, backend="cpu"))
    assert (tmp_path / "report.html").exists() and result.tabulated().features.shape[0] == len(result.lesions)


def test_refusals_are_the_same(cuda, small):
    blank = small.voxels * (np.arange(46) != 30)[:, None, None]
    for voxels, cause in ((small.voxels + 1024, "not Hounsfield"), (small.voxels[:14], "heart"), (blank, "blank")):
        with pytest.raises(RefusedError, match=cause):
            score_calcium(replace(small, voxels=voxels), backend=cuda)


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_the_scan_goes_up_once_as_int16_and_only_tables_come_down(emulated, chest, dtype):
    scan = Scan(chest[0].voxels.astype(dtype).repeat(2, axis=0), regrid(chest[0].affine, (-0.25, 0, 0), (0.5, 1, 1)))
    score_calcium(scan, backend=emulated)  # The models go up the first time.
    LEDGER.clear()
    score_calcium(scan, backend=emulated)
    largest, *tables = sorted(LEDGER.uploads, reverse=True, key=lambda upload: upload[0])
    assert largest == (2 * scan.voxels.size, np.int16)
    assert sum(size for size, _ in tables) < 1e6 and LEDGER.bytes_down < 4e6
    assert LEDGER.operations < 450 and LEDGER.synchronisations < 55
