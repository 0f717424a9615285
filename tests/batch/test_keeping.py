"""Rows and corrections outlast what happens to an archive, and never pass to another scan."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from dicom_writer import save, slices
from version1.inputs import CHESTS, noisy

from gpucad import read_scan, score_calcium, write_calcium
from gpucad.batch import discovery, pools, work
from gpucad.batch.corrections import Corrections
from gpucad.batch.jobs import outputs_folder
from gpucad.errors import AccessError
from gpucad.scan import regrid
from gpucad.simulate.chest import simulate_chest

VERSION_1 = Path(__file__).parents[1] / "version1"


@pytest.fixture(scope="module")
def patients():
    return [score_calcium(simulate_chest(seed, (46, 128, 128), field_mm=210)[0], backend="cpu") for seed in (1, 2)]


@pytest.fixture
def batch(cli, tmp_path, monkeypatch):
    """Runs a batch with no worker processes, and gives its rows by id. What it printed is then in `batch.said`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pools, "isolated", lambda function, arguments, *_: function(*arguments))

    def run(*options, root="archive", status=0):
        ended, out, error = cli("batch", "calcium", root, "-o", "out", "--workers", 1, "--backend", "cpu", *options)
        run.said = out + error
        assert ended == status, run.said
        with open("out/results.csv", encoding="utf-8") as file:
            return {row["id"]: row for row in csv.DictReader(file)}

    return run


@pytest.fixture
def put(write_nifti, tmp_path):
    return lambda result, path: write_nifti(result.scan, tmp_path / path)


def marks(result, name, *, saved=False, path="marks.csv"):
    """They keep the largest lesion alone."""
    more = (",scan_identity,threshold_hu,min_area_mm2", f",{result.provenance['scan_identity']},130,1")
    header, row = "scan,x_mm,y_mm,z_mm,label", f"{name},{str(result.lesions[0].point_mm)[1:-1]},RCA"
    Path(path).write_text(f"{header}{more[0] * saved}\n{row}{more[1] * saved}\n")
    return "--marks", path


def automatic(result):
    return pytest.approx(result.agatston), "no"


def corrected(result):
    assert result.lesions[0].agatston < result.agatston
    return pytest.approx(result.lesions[0].agatston), "yes"


def scores(rows):
    return {name: (float(row["agatston"] or "nan"), row["corrected"]) for name, row in rows.items()}


def not_found(rows):
    return [name for name, row in rows.items() if "not_found" in row["flags"]]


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


def test_outputs_that_are_gone_or_another_scans_are_written_again(batch, put, patients):
    put(patients[0], "archive/a.nii.gz")
    result = Path("out", batch("--outputs", "json")["a.nii.gz"]["outputs"], "result.json")
    for spoil in (result.unlink, lambda: write_calcium(patients[1], result.parent, ["json"])):
        spoil(), batch()
        assert json.loads(result.read_text())["agatston"] == patients[0].agatston


def test_a_link_or_an_empty_mount_point_is_away_and_a_path_into_an_archive_is_not(batch, put, patients):
    save(slices(patients[0].scan), Path("disk/dicom"))
    shutil.make_archive("v", "zip", put(patients[1], "disk/volumes/a.nii.gz").parent)
    Path("link.nii.gz").symlink_to("disk/volumes/a.nii.gz")
    Path("m.csv").write_text("scan\nv.zip/a.nii.gz\ndisk/dicom\nlink.nii.gz\n")
    before = batch(root="m.csv")
    shutil.rmtree("disk"), Path("disk/dicom").mkdir(parents=True)
    rows = batch(root="m.csv")
    assert (scores(rows), not_found(rows)) == (scores(before), ["disk/dicom", "link.nii.gz"])


def test_a_copy_of_a_root_gives_no_row_twice(batch, put, patients):
    put(patients[0], "archive/ct.nii.gz"), put(patients[1], "north/ct.nii.gz")
    Path("north/damaged.nii").write_text("no header")
    batch()
    before = batch(root="north", status=3)
    assert list(batch(root=shutil.copytree("north", "copy"), status=3)) == list(before)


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


def test_a_scan_that_is_now_refused_leaves_no_result(batch, put, patients):
    path = put(patients[0], "archive/a.nii.gz")
    folder = Path("out", batch("--outputs", "json,mask,report")["a.nii.gz"]["outputs"])
    path.write_bytes(path.read_bytes()[:5000])
    assert batch(status=3)["a.nii.gz"]["agatston"] == ""
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["previous", "result.previous.json"]


@pytest.mark.parametrize("root", ["archive", "manifest.csv"])
def test_rows_outlive_an_unmounted_folder_until_they_are_pruned(batch, put, patients, root):
    ids = ["a/ct.nii.gz", "b/ct.nii.gz"]
    for name in ids:
        put(patients[0], f"archive/{name}")
    Path("manifest.csv").write_text("id,scan\n" + "".join(f"{name},archive/{name}\n" for name in ids))
    before = batch("--outputs", "json", root=root)
    Path("archive/b").rename("unmounted")
    rows = batch(root=root)
    assert (scores(rows), not_found(rows)) == (scores(before), ids[1:])
    Path("unmounted").rename("archive/b")
    assert batch(root=root) == before and " 0 of them done now" in batch.said

    Path("archive").rename("unmounted"), Path("archive").mkdir()
    rows = batch("--prune", root=root, status=3)
    assert (scores(rows), not_found(rows)) == (scores(before), ids)
    Path("unmounted/a").rename("archive/a")
    assert list(batch("--prune", root=root)) == ids[:1] and len(list(Path("out/scans").iterdir())) == 1


@pytest.mark.parametrize("is_mounted", [True, False])
def test_a_second_root_with_the_same_ids_adds_rows(batch, put, patients, is_mounted):
    first, second = patients
    put(first, "archive/ct.nii.gz"), put(second, "north/ct.nii.gz")
    batch(*marks(first, "ct.nii.gz"))
    shutil.copytree("archive", "moved")
    if not is_mounted:
        shutil.rmtree("archive")
    expected = {"ct.nii.gz": corrected(first), "north/ct.nii.gz": automatic(second)}
    for root, absent in (("north", "ct.nii.gz"), ("north", "ct.nii.gz"), ("moved", "north/ct.nii.gz")):
        rows = batch(root=root)
        assert (scores(rows), not_found(rows)) == (expected, [absent])


def test_a_patients_folder_that_is_named_like_outputs_gets_its_row(batch, put, patients):
    put(patients[0], "out/scans/pt-0012345678/ct.nii.gz")
    for _ in range(2):
        assert list(batch("--outputs", "json,mask", root="out/scans")) == ["pt-0012345678/ct.nii.gz"]


def test_a_wider_root_gives_no_row_twice(batch, put, patients):
    put(patients[0], "archive/site/ct.nii.gz")
    batch(root="archive/site")
    assert list(batch()) == ["site/ct.nii.gz"]


def test_a_scan_that_may_not_be_read_fails_and_is_tried_again(batch, put, patients, monkeypatch):
    def withheld(*_):
        raise AccessError.of(PermissionError(13, "Permission denied"))

    path = put(patients[0], "archive/a.nii.gz")
    before = batch(*marks(patients[0], "a.nii.gz"))
    path.touch()
    with monkeypatch.context() as patch:
        patch.setattr(discovery, "inputs_of", withheld)
        row = batch(status=3)["a.nii.gz"]
    assert (row["status"], "Permission denied" in row["reason"], "correction(s)" in batch.said) == (
        "failed",
        True,
        False,
    )
    assert batch() == before


def test_a_run_whose_cluster_is_lost_writes_the_rows_so_far(batch, put, patients, monkeypatch):
    def first_only(pool, function, items):
        for number, item in enumerate(items):
            if number and function is work.run_job:
                raise pools.ClusterError("the scheduler is lost")
            yield item, function(item)

    put(patients[1], "archive/b.nii.gz")
    batch("--threshold", 140)
    put(patients[0], "archive/a.nii.gz"), put(patients[0], "archive/c.nii.gz")
    with monkeypatch.context() as patch:
        patch.setattr(pools.Pool, "run", first_only)
        a, b, c = batch(status=3).values()
    assert (float(a["agatston"]), "out_of_date" in b["flags"], c["status"]) == (patients[0].agatston, True, "failed")
    assert scores(batch())["b.nii.gz"] == automatic(patients[1]) and " 2 of them done now" in batch.said


@pytest.mark.parametrize("name", ["results.csv", "report.html", "journal.sqlite"])
def test_a_file_of_the_users_stops_the_run_before_any_work(cli, put, patients, tmp_path, name):
    put(patients[0], "archive/a.nii.gz")
    with closing(sqlite3.connect(tmp_path / name)) as database:
        database.execute("CREATE TABLE mine (x)")
    before = (tmp_path / name).read_bytes()
    status, _, error = cli("batch", "calcium", tmp_path / "archive", "-o", tmp_path, "--outputs", "json")
    assert (status, "did not write" in error, (tmp_path / name).read_bytes()) == (3, True, before)
    assert not (tmp_path / "scans").exists()


def test_notes_in_the_table_are_not_overwritten(batch, put, patients):
    put(patients[0], "archive/a.nii.gz")
    batch()
    Path("out/results.csv").write_text(Path("out/results.csv").read_text().replace(",outputs", ",outputs,note"))
    assert "note" in batch(status=3)["a.nii.gz"] and "has been changed since" in batch.said


def test_control_characters_reach_neither_the_table_nor_the_terminal(batch, put, patients):
    put(patients[0], "archive/a\r\n\x1b[2Jb\udce9.nii.gz")
    save(
        slices(replace(patients[0].scan, voxels=patients[0].scan.voxels[:9]), SeriesDescription="\x1b]0;x\n"),
        Path("archive/c"),
    )
    name = next(iter(batch(status=3)))
    assert scores(batch(*marks(patients[0], name), status=3))[name] == corrected(patients[0])
    table = Path("out/results.csv").read_bytes().decode()
    assert table.count("\n") == 3 and not set("\r\x1b") & set(table + batch.said)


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


def test_the_outputs_of_version_1_are_renewed_not_removed(batch, write_nifti, tmp_path):
    shutil.copytree(VERSION_1 / "calcium-cohort", "out")
    folder = shutil.copytree(VERSION_1 / "marked", Path("out", outputs_folder("noisy.nii.gz")))
    write_nifti(noisy(read_scan(VERSION_1 / "chest.nii.gz"), CHESTS["noisy"]), tmp_path / "archive/noisy.nii.gz")
    row = batch()["noisy.nii.gz"]
    assert json.loads((folder / "result.json").read_text())["agatston"] == float(row["agatston"])
    assert (folder / "labels.nii.gz").exists()
