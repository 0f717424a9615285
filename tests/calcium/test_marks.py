"""Marks go to the scan that they were made on, and to no other."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dicom_writer import save, slices

from gpucad import Mark, RefusedError, Rule, Scan, score_calcium
from gpucad.scan import regrid
from gpucad.simulate.chest import simulate_chest

TYPED, SAVED = "scan,x_mm,y_mm,z_mm,label", "scan,x_mm,y_mm,z_mm,label,scan_identity,threshold_hu,min_area_mm2"


@pytest.fixture(scope="module")
def patients():
    """Two results, in one frame."""
    return [score_calcium(simulate_chest(seed, (46, 128, 128), field_mm=210)[0], backend="cpu") for seed in (1, 2)]


def typed(result, name="", label=None):
    return [f"{name},{str(each.point_mm)[1:-1]},{label or each.label}" for each in result.lesions]


def saved(result, name="", label=None, rows=None):
    return [f"{row},{result.provenance['scan_identity']},130,1" for row in rows or typed(result, name, label)]


@pytest.fixture
def score(tmp_path):
    def run(result, header, rows, source="site/p1/ct.nii.gz", **options):
        (tmp_path / "marks.csv").write_text("\n".join([header, *rows]))
        scan = replace(result.scan, info=replace(result.scan.info, source=source))
        return score_calcium(scan, marks=tmp_path / "marks.csv", backend="cpu", **options).agatston

    return run


def test_identity_follows_the_voxels_through_formats_and_never_changes(patients, write_nifti, tmp_path, backend):
    def identity(scan):
        return score_calcium(scan, backend=backend).provenance["scan_identity"]

    scan = patients[0].scan
    turned = Scan(scan.voxels[::-1].T.astype("f4"), regrid(scan.affine, (45, 0, 0), (-1, 1, 1))[:, [2, 1, 0, 3]])
    alike = write_nifti(turned, tmp_path / "t.nii.gz"), save(slices(scan), tmp_path / "dicom")[0].parent
    assert set(map(identity, alike)) == {patients[0].provenance["scan_identity"]}
    one_voxel = scan.voxels.copy()
    one_voxel[3, 5, 7] += 1
    assert identity(replace(scan, voxels=one_voxel)) != patients[0].provenance["scan_identity"]
    assert identity(Path(__file__).parents[1] / "version1/chest.nii.gz") == "ct-5ac71b6252f31db68972"


def test_saved_marks_find_their_scan_under_any_name_among_others(patients, score):
    first, second = patients
    rows = saved(first, "ct", "rejected") + saved(second, "old name")
    assert (score(first, SAVED, rows), score(second, SAVED, rows)) == (0, second.agatston)
    assert score(second, SAVED, saved(first) + saved(second)) == second.agatston


@pytest.mark.parametrize("name", ["", "ct", "other"])
@pytest.mark.parametrize("rows", [None, ["ct,,,,none"]])
def test_another_scans_saved_marks_are_refused(patients, score, name, rows):
    for options in ({}, {"scan_id": name or None}):
        with pytest.raises(RefusedError, match="saved from another scan"):
            score(patients[1], SAVED, saved(patients[0], name, "rejected", rows), **options)


def test_a_scan_can_be_signed_off_as_having_nothing(patients, score):
    assert score(patients[0], SAVED, saved(patients[0], rows=[",,,,none"])) == 0
    assert score(patients[0], TYPED, ["ct,,,,No calcium"]) == 0


@pytest.mark.parametrize("rule", [Rule(threshold_hu=110), Rule(min_area_mm2=0.5)])
def test_marks_saved_under_another_rule_are_refused(patients, score, rule):
    with pytest.raises(RefusedError, match="saved with --threshold 130 --min-area 1,"):
        score(patients[0], SAVED, saved(patients[0]), rule=rule)
    assert score(patients[0], SAVED, saved(patients[0]), rule=Rule(mass_factor=0.8)) == patients[0].agatston


def test_a_row_that_is_added_by_hand_joins_the_only_scan(patients, score):
    first, second = patients
    rows = saved(first, "a")[1:] + typed(first)[:1]
    assert score(first, SAVED, rows) == first.agatston
    with pytest.raises(RefusedError, match="could belong to several scans"):
        score(first, SAVED, rows + saved(second, "b"))


@pytest.mark.parametrize("name", ["", "ct", "CT.nii.gz", "p1/ct.nii.gz", "site\\p1\\ct"])
def test_typed_marks_go_by_the_scans_name(patients, score, name):
    others = typed(patients[1], "p2/ct.nii.gz") if name else []
    assert score(patients[0], TYPED, typed(patients[0], name) + others) == patients[0].agatston


def test_a_name_that_matches_nothing_needs_an_id(patients, score):
    rows = typed(patients[0], "'=b")
    with pytest.raises(RefusedError, match="--id"):
        score(patients[0], TYPED, rows)
    assert score(patients[0], TYPED, rows, scan_id="=b") == patients[0].agatston


def test_typed_marks_that_do_not_fit_are_refused(patients, score):
    first, second = patients
    z, y, x = np.argwhere(second.scan.voxels[20:21, 100:] > 200)[0] + [20, 100, 0]
    on_the_spine = f",{str((second.scan.affine @ [z, y, x, 1])[:3].tolist())[1:-1]},rejected"
    for rows, cause in (
        ([], "into 0"),
        ([",,,,none"], "into 0"),
        ([on_the_spine], "into 0"),
        (typed(first, "ct", "rejected"), "only 3 of these 7 marks lie on calcium"),
    ):
        with pytest.raises(RefusedError, match=cause):
            score(second, TYPED, rows)
    assert score(second, TYPED, typed(second, label="rejected")) == 0


def test_a_header_alone_fits_a_scan_with_no_calcium(score):
    healthy = score_calcium(simulate_chest(3, (46, 200, 200), field_mm=210, diseased=False)[0], backend="cpu")
    assert score(healthy, TYPED, []) == 0


def test_the_aortas_score_can_be_kept_beside_marks(patients):
    result = next(each for each in patients if each.totals("aorta").agatston)
    marks = [Mark(tuple(result.lesions[0].point_mm), "LAD")]
    plain, kept = (score_calcium(result.scan, marks=marks, keep_aorta=keep, backend="cpu") for keep in (False, True))
    assert (len(plain.lesions), kept.agatston, kept.totals("aorta")) == (1, plain.agatston, result.totals("aorta"))


def test_evaluation_leaves_out_and_reports_what_was_not_reviewed(patients, cli, write_nifti, tmp_path):
    first, second = patients
    for name, result in {"1": first, "2": second, "3": second}.items():
        write_nifti(result.scan, tmp_path / f"{name}.nii.gz")
    (tmp_path / "all.csv").write_text("\n".join([SAVED, *saved(first)]))
    (tmp_path / "m.csv").write_text(
        "id,scan,reference\na,1.nii.gz,all.csv\nb,2.nii.gz,all.csv\nc,3.nii.gz,no calcium\n"
    )
    status, out, _ = cli("calcium", "evaluate", tmp_path / "m.csv", "-o", tmp_path / "e")
    assert (status, "Unreviewed, and left out: line 3 (b)" in out) == (0, True)
    assert json.loads((tmp_path / "e/evaluation.json").read_text())["unreviewed"] == ["b"]
    rows = [line.split(",")[:2] for line in (tmp_path / "e/scans.csv").read_text().splitlines()[1:]]
    assert [(name, float(score)) for name, score in rows] == [("a", pytest.approx(first.agatston)), ("c", 0)]

    (tmp_path / "m.csv").write_text("scan,reference\n2.nii.gz,all.csv\n")
    status, _, error = cli("calcium", "evaluate", tmp_path / "m.csv", "-o", tmp_path / "e")
    assert (status, "line 2" in error, "another scan's" in error) == (3, True, True)
    assert not (tmp_path / "e/evaluation.json").exists()

    (tmp_path / "all.csv").write_text(TYPED)
    assert cli("calcium", "evaluate", tmp_path / "m.csv", "-o", tmp_path / "e")[0] == 0
    (tmp_path / "m.csv").write_text("scan,reference\n1.nii.gz,all.csv\n2.nii.gz,all.csv\n")
    status, _, error = cli("calcium", "evaluate", tmp_path / "m.csv", "-o", tmp_path / "e")
    assert (status, "into 0" in error) == (3, True)
