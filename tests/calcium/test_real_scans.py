"""Real scans. The shipped models were trained on these patients: the model card has the figures that leave them out."""

import csv
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

from gpucad import RefusedError, read_scan, score_calcium
from gpucad.backends import cuda_obstacle
from gpucad.bench.derivatives import correlations
from gpucad.calcium.model import shipped_model
from gpucad.calcium.training.dataset import load_cases
from gpucad.calcium.training.evaluation import compare
from gpucad.io.marks import Mark, read_manifest, read_marks
from gpucad.scan import regrid, transform
from training.anatomy_check import against_table

SCANS = [
    "nlst-101287",
    "acrin-pet-042",
    "lidc-0028",
    "lidc-0295",
    "4dlung-113",
    "lidc-0002",
    "lidc-0009",
    "lidc-0293",
    "lidc-0306",
    "lidc-0350",
    "lungdx-a0001-soft",
]


def rows(data, name, scan=None):
    with open(data / "ct" / name, encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row.get("scan") == scan]


@cache
def automatic(data, name):
    return score_calcium(
        next(entry.scan for entry in read_manifest(data / "ct/manifest.csv") if entry.id == name), backend="cpu"
    )


def test_qrm_phantom(data):
    result = score_calcium(data / "ct/qrm-phantom", marks=data / "ct/qrm-marks.csv", backend="cpu")
    published = sorted((float(row["published_agatston"]) for row in rows(data, "qrm-marks.csv")), reverse=True)
    assert [lesion.agatston for lesion in result.lesions] == pytest.approx(published, rel=0.03, abs=1)


@pytest.mark.parametrize("name", SCANS)
def test_marked_lesions_score_as_listed(data, name):
    scan = automatic(data, name).scan
    for mark, row in zip(
        [mark for mark in read_marks(data / "ct/lesions.csv") if mark.scan == name],
        rows(data, "lesions.csv", name),
        strict=True,
    ):
        if mark.label in ("LAD", "LCX", "RCA"):
            score, listed = score_calcium(scan, marks=[mark], backend="cpu").agatston, float(row["agatston"])
            assert score == pytest.approx(listed, rel=0.01, abs=0.1) if mark.certain else score < 2 * listed


@pytest.mark.parametrize("name", SCANS)
def test_anatomy_and_automatic_score(data, name):
    result = automatic(data, name)
    found = result.detail.survey
    figures = against_table(rows(data, "anatomy.csv", name)[0], found.anatomy, found.slabs.origin_lps)
    assert figures["box_iou"] >= 0.7 and max(figures["asc_mm"], figures["desc_mm"]) <= 6
    assert max(abs(figures["asc_diameter_mm"]), abs(figures["desc_diameter_mm"])) <= 3
    coronary = [row for row in rows(data, "lesions.csv", name) if row["label"] in ("LAD", "LCX", "RCA")]
    least, most = (
        sum(float(row["agatston"]) for row in coronary if row["certain"] in sure) for sure in (["yes"], ["yes", "no"])
    )
    assert 0.95 * least <= result.agatston <= 1.05 * most
    marks = [Mark(tuple(lesion.point_mm), lesion.label) for lesion in result.lesions]
    assert score_calcium(result.scan, marks=marks, backend="cpu").arteries == result.arteries


@pytest.mark.parametrize("name", SCANS)
def test_cuda_gives_the_same_result(data, cuda, name, assert_same_result):
    result = automatic(data, name)
    assert_same_result(score_calcium(result.scan, backend=cuda), result)


def test_cuda_scores_the_phantom_from_marks_alike(data, cuda, assert_same_result):
    scan, marks = data / "ct/qrm-phantom", data / "ct/qrm-marks.csv"
    assert_same_result(*(score_calcium(scan, marks=marks, backend=each) for each in (cuda, "cpu")))


def test_the_command_scores_a_real_series_on_the_cuda_backend(data, machine, cli, tmp_path):
    if cuda_obstacle():
        machine()
    status, out, error = cli("calcium", "score", data / "ct/nlst-101287", "-o", tmp_path, "--backend", "cuda")
    result, expected = json.loads((tmp_path / "result.json").read_text()), automatic(data, "nlst-101287")
    assert (status, error, "Backend: cuda" in out) == (0, "", True)
    assert (result["backend"], result["arteries"]) == ("cuda", expected.to_json()["arteries"])
    np.testing.assert_array_equal(read_scan(tmp_path / "labels.nii.gz").voxels, expected.labels())


def test_evaluation_reads_saved_marks_as_scoring_does(data, cpu, tmp_path):
    result = automatic(data, "lidc-0295")  # Its largest lesion is split from a rejected part of its object.
    rows = [f"{x},{y},{z},{lesion.label}\n" for lesion in result.lesions for x, y, z in lesion.marks_mm]
    (tmp_path / "marks.csv").write_text("x_mm,y_mm,z_mm,label\n" + "".join(rows))
    (tmp_path / "m.csv").write_text(f"scan,reference\n{result.scan.info.source},marks.csv\n")
    (case,) = load_cases(tmp_path / "m.csv", tmp_path / "cache", cpu).cases
    assert compare(case, shipped_model(), cpu).true_agatston == pytest.approx(result.agatston)


def test_other_formats_and_axis_orders_give_the_same_lesions(data, tmp_path):
    result = automatic(data, "nlst-101287")
    scan = result.scan
    low, high = transform(np.linalg.inv(scan.affine), np.array([[-80, -130, 0], [90, 60, 0]])).astype(int)[:, 1:]
    crop = replace(
        scan, voxels=scan.voxels[:, low[0] : high[0], low[1] : high[1]], affine=regrid(scan.affine, [0, *low])
    )
    expected = score_calcium(crop, backend="cpu")
    assert expected.arteries["LAD"] == result.arteries["LAD"]
    image = sitk.GetImageFromArray(crop.voxels)
    image.SetSpacing(crop.spacing_mm[::-1])
    image.SetOrigin(crop.affine[:3, 3])
    for name, order in (("a.nii", "RAI"), ("a.nrrd", "SLA"), ("a.mha", "PIR")):
        sitk.WriteImage(sitk.DICOMOrient(image, order), tmp_path / name)
        for ours, theirs in zip(score_calcium(tmp_path / name, backend="cpu").lesions, expected.lesions, strict=True):
            assert ours.point_mm == pytest.approx(theirs.point_mm, abs=0.002)  # NIfTI's origin is float32.
            assert replace(ours, point_mm=theirs.point_mm, marks_mm=theirs.marks_mm) == theirs


LOWEST_CORRELATIONS = {
    "nlst-101287": (0.930, {}),
    "acrin-pet-042": (0.932, {"L_1": 0.707}),
    "lidc-0028": (0.924, {}),
    "lidc-0295": (0.928, {"L_2": 0.847}),
    "4dlung-113": (0.914, {"L_4": 0.900}),
    "lidc-0002": (0.933, {}),
    "lidc-0009": (0.905, {}),
    "lidc-0293": (0.956, {}),
    "lidc-0306": (0.916, {"L_2": 0.875, "Lzz_1": 0.893}),
    "lidc-0350": (0.940, {}),
    "lungdx-a0001-soft": (0.940, {"L_4": 0.882}),
}
"""For each scan: the lowest of the box features that reach 0.9, and each one that does not."""


@pytest.mark.parametrize("name", SCANS)
def test_box_derivatives_follow_gaussian_ones(data, name):
    found, (lowest, short) = correlations(automatic(data, name).scan), LOWEST_CORRELATIONS[name]
    assert {feature: value for feature, value in found.items() if value < 0.9} == pytest.approx(short, abs=1e-3)
    assert min(value for value in found.values() if value >= 0.9) == pytest.approx(lowest, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("refuse-contrast.nii.gz", "contrast"),
        ("refuse-no-heart.nii.gz", "no heart"),
        ("lungdx-a0002-soft.nii.gz", "too thick"),
        ("qrm-phantom", "heart"),
    ],
)
def test_refusals(data, backend, name, cause):
    with pytest.raises(RefusedError, match=f"{name}: .*{cause}"):
        score_calcium(data / "ct" / name, backend=backend)
