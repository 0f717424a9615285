"""Rows and outputs outlast what happens to an archive, and a user's own files are left alone."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from batch_rows import VERSION_1, automatic, corrected, marks, not_found, scores
from dicom_writer import save, slices
from version1.inputs import CHESTS, noisy

from gpucad import read_scan, write_calcium
from gpucad.batch import discovery, pools, work
from gpucad.batch.jobs import outputs_folder
from gpucad.errors import AccessError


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


def test_the_outputs_of_version_1_are_renewed_not_removed(batch, write_nifti, tmp_path):
    shutil.copytree(VERSION_1 / "calcium-cohort", "out")
    folder = shutil.copytree(VERSION_1 / "marked", Path("out", outputs_folder("noisy.nii.gz")))
    write_nifti(noisy(read_scan(VERSION_1 / "chest.nii.gz"), CHESTS["noisy"]), tmp_path / "archive/noisy.nii.gz")
    row = batch()["noisy.nii.gz"]
    assert json.loads((folder / "result.json").read_text())["agatston"] == float(row["agatston"])
    assert (folder / "labels.nii.gz").exists()
