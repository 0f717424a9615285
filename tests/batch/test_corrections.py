"""Corrections outlast what happens to an archive, and never pass to another scan."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from batch_rows import VERSION_1, automatic, corrected, marks, not_found, scores
from dicom_writer import save, slices
from version1.inputs import CHESTS, noisy

from gpucad import read_scan
from gpucad.batch.corrections import Corrections
from gpucad.scan import regrid


@pytest.mark.parametrize("saved", [False, True])
def test_a_correction_follows_its_scan_and_not_its_id(batch, put, patients, saved):
    first, second = patients
    put(first, "archive/a.nii.gz"), put(second, "archive/b.nii.gz")
    given = marks(first, "a.nii.gz", saved=saved)
    assert scores(batch(*given)) == {"a.nii.gz": corrected(first), "b.nii.gz": automatic(second)}

    put(first, "archive/b.nii.gz"), put(second, "archive/a.nii.gz")
    assert scores(batch(*given)) == {"a.nii.gz": automatic(second), "b.nii.gz": corrected(first)}

    Path("archive/b.nii.gz").rename("archive/c.nii.gz")
    assert scores(batch()) == {"a.nii.gz": automatic(second), "c.nii.gz": corrected(first)}
    assert [path.parent.name[:8] for path in Path("out").glob("scans/*/report.html") if "a_nii" not in str(path)] == [
        "c_nii_gz"
    ]
    batch(*given)
    assert " 0 of them done now" in batch.said and "correction(s)" not in batch.said


def test_a_correction_whose_scan_is_gone_is_reported_and_kept(batch, put, patients):
    first, second = patients
    put(first, "archive/a.nii.gz")
    batch(*marks(first, "a.nii.gz"))
    put(second, "archive/a.nii.gz")
    assert scores(batch()) == {"a.nii.gz": automatic(second)}
    assert "1 correction(s) are kept, but their scans are gone or have changed: a.nii.gz" in batch.said
    assert json.loads(Path("out/summary.json").read_text())["corrections_without_a_scan"] == ["a.nii.gz"]
    batch("--prune")
    assert "correction(s)" not in batch.said
    put(first, "archive/back.nii.gz")
    assert scores(batch())["back.nii.gz"] == corrected(first)


def test_a_correction_outlasts_a_scout_and_a_better_series(batch, patients):
    first, second = patients
    study = {"StudyInstanceUID": "2.25.7"}
    save(slices(first.scan, ConvolutionKernel="B70f", **study), Path("archive/p/ct"))
    batch(*marks(first, "p/ct"))
    save(slices(first.scan, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **study)[:1], Path("archive/p/scout"))
    assert scores(batch()) == {"p": corrected(first)}
    save(slices(second.scan, ConvolutionKernel="B30f", **study), Path("archive/p/soft"))
    assert scores(batch()) == {"p": corrected(first)}
    Path("archive/p").rename("archive/q")
    assert scores(batch()) == {"q": corrected(first)}
    assert scores(batch("--forget-marks")) == {"q": automatic(second)}


def test_marks_from_a_single_report_need_no_name(batch, put, patients):
    put(patients[0], "archive/a.nii.gz"), put(patients[1], "archive/b.nii.gz")
    assert scores(batch(*marks(patients[1], "", saved=True)))["b.nii.gz"] == corrected(patients[1])
    assert scores(batch(*marks(patients[0], "elsewhere", saved=True)))["a.nii.gz"] == corrected(patients[0])


def test_a_refused_command_changes_no_correction(batch, put, patients):
    first, second = patients
    put(first, "archive/a.nii.gz"), put(second, "archive/b.nii.gz")
    before = batch(*marks(first, "a.nii.gz"))
    Path("miss.csv").write_text("scan,x_mm,y_mm,z_mm,label\na.nii.gz,0,0,0,LAD\n")
    Path("empty.csv").write_text("scan,x_mm,y_mm,z_mm,label\n")
    for bad, cause in (
        (marks(first, "nobody", path="1.csv"), "no scan 'nobody'"),
        (marks(first, "b.nii.gz", saved=True, path="2.csv"), "saved from another scan"),
        (("--marks", "miss.csv"), "hits no calcium"),
        ((*marks(second, "b.nii.gz", saved=True, path="4.csv"), "--threshold", 140), "saved with --threshold 130"),
        (("--marks", "empty.csv"), "names no scan"),
    ):
        good = marks(second, "b.nii.gz", path="good.csv")
        assert batch("--forget-marks", "--outputs", "mask", *good, *bad, status=3) == before and cause in batch.said
    assert batch() == before and " 0 of them done now" in batch.said


def test_the_last_file_for_a_scan_counts_when_a_command_is_repeated(batch, put, patients):
    put(patients[0], "archive/a.nii.gz")
    Path("none.csv").write_text("scan,x_mm,y_mm,z_mm,label\na.nii.gz,,,,none\n")
    for _ in range(2):
        rows = batch(*marks(patients[0], "a.nii.gz", saved=True), "--marks", "none.csv")
        assert scores(rows) == {"a.nii.gz": (0, "yes")}


@pytest.mark.parametrize("change", ["renamed", "replaced"])
def test_marks_that_were_superseded_stay_so_and_with_their_scan(batch, put, patients, change):
    first, second = patients
    put(first, "archive/a.nii.gz")
    Path("none.csv").write_text("scan,x_mm,y_mm,z_mm,label\na.nii.gz,,,,none\n")
    command = "--marks", "none.csv", *marks(first, "a.nii.gz", saved=True)
    batch(*command)
    Path("archive/a.nii.gz").rename("archive/b.nii.gz")
    others = {"a.nii.gz": put(second, "archive/a.nii.gz") and automatic(second)} if change == "replaced" else {}
    for _ in range(2):
        assert scores(batch(*command)) == others | {"b.nii.gz": corrected(first)}
    assert scores(batch("--marks", "none.csv")) == others | {"b.nii.gz": (0, "yes")}


def test_marks_saved_again_under_a_new_rule_are_new(batch, put, patients):
    put(patients[0], "archive/a.nii.gz")
    batch(*marks(patients[0], "a.nii.gz", saved=True))
    Path("marks.csv").write_text(Path("marks.csv").read_text().replace(",130,1", ",130,0.9"))
    assert scores(batch("--marks", "marks.csv", "--min-area", 0.9)) == {"a.nii.gz": corrected(patients[0])}


def test_the_same_voxels_in_another_frame_are_scored_and_sent_to_review(batch, put, write_nifti, patients):
    path, scan = put(patients[0], "archive/a.nii.gz"), patients[0].scan
    batch(*marks(patients[0], "a.nii.gz"))
    write_nifti(replace(scan, affine=regrid(scan.affine, 300)), path)
    rows = batch()
    assert (scores(rows)["a.nii.gz"], rows["a.nii.gz"]["status"]) == (automatic(patients[0]), "review")


def test_patients_who_share_a_study_uid_keep_their_series_through_an_interruption(batch, patients, monkeypatch):
    def add(series, kernel, results):
        for name, result in zip("pq", results, strict=True):
            tags = {"StudyInstanceUID": "2.25.7", "PatientID": name, "ConvolutionKernel": kernel}
            save(slices(result.scan, **tags), Path("archive", name, series))

    def interrupt(_):
        raise KeyboardInterrupt

    add("ct", "B70f", patients)
    batch(*marks(patients[0], "p/ct", path="p.csv"), *marks(patients[1], "q/ct", path="q.csv"))
    add("soft", "B30f", [replace(each, detail=replace(each.detail, scan=noisy(each.scan, 3))) for each in patients])
    with monkeypatch.context() as patch:
        patch.setattr(Corrections, "bind_by_peaks", interrupt)
        assert ["out_of_date" in row["flags"] for row in batch(status=130).values()] == [True, True]
    assert scores(batch()) == {"p": corrected(patients[0]), "q": corrected(patients[1])}


def test_rows_of_one_scan_keep_their_own_corrections(batch, put, patients):
    for name in "abc":
        put(patients[0], f"archive/{name}.nii.gz")
    Path("none.csv").write_text("scan,x_mm,y_mm,z_mm,label\nb.nii.gz,,,,none\n")
    batch(*marks(patients[0], "a.nii.gz"))
    assert list(scores(batch("--marks", "none.csv")).values()) == [
        corrected(patients[0]),
        (0, "yes"),
        automatic(patients[0]),
    ]


def test_a_correction_is_withheld_under_another_rule_and_comes_back(batch, put, patients):
    put(patients[0], "archive/a.nii.gz")
    before = batch(*marks(patients[0], "a.nii.gz", saved=True))
    row = batch("--threshold", 140)["a.nii.gz"]
    assert (row["status"], row["corrected"], "correction_not_applied" in row["flags"]) == ("review", "no", True)
    assert batch() == before


def test_a_correction_renews_the_remembered_outputs_and_keeps_the_aorta(batch, put, patients):
    result = next(each for each in patients if each.totals("aorta").agatston)
    put(result, "archive/a.nii.gz")
    before = batch("--outputs", "json,mask")["a.nii.gz"]
    row = batch(*marks(result, "a.nii.gz"))["a.nii.gz"]
    folder = Path("out", row["outputs"])
    written = json.loads((folder / "result.json").read_text())
    assert (written["agatston"], row["corrected"]) == corrected(result)
    assert written["aorta"]["agatston"] == float(row["aorta_agatston"]) == float(before["aorta_agatston"])
    assert set(read_scan(folder / "labels.nii.gz").voxels.ravel()) == {0, 4}
    batch("--outputs", "none")
    assert [path.name for path in folder.glob("[!.]*")] == ["report.html"]


@pytest.mark.parametrize("change", ["renamed", "replaced"])
def test_a_correction_of_version_1_finds_its_own_scan(batch, write_nifti, tmp_path, change):
    shutil.copytree(VERSION_1 / "calcium-cohort", "out")
    with open("out/results.csv", encoding="utf-8") as file:
        old = scores({row["id"]: row for row in csv.DictReader(file)})["quiet.nii.gz"]
    chest = read_scan(VERSION_1 / "chest.nii.gz")
    write_nifti(noisy(chest, CHESTS["quiet"]), tmp_path / "archive/renamed.nii.gz")
    if change == "replaced":  # The marks fit this scan too, but give other lesions.
        write_nifti(replace(chest, voxels=chest.voxels + 9), tmp_path / "archive/quiet.nii.gz")
    rows = batch()
    assert scores(rows)["renamed.nii.gz"] == old and not_found(rows) == ["noisy.nii.gz", "offset.nii.gz"]
    assert [name for name, row in rows.items() if row["corrected"] == "yes"] == ["renamed.nii.gz"]
