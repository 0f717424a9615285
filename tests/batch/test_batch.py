import csv
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import h5py
import numpy as np
import psutil
import pytest
from dicom_writer import save, slices
from worker_faults import misbehave

from gpucad.batch.isolation import LostError
from gpucad.batch.journal import open_journal
from gpucad.batch.pools import local_pool
from gpucad.simulate.vessels import angiogram, curved, lumen_share, narrowed

GPUCAD = [sys.executable, "-m", "gpucad"]


def rows_of(folder):
    with open(folder / "results.csv", encoding="utf-8") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def archive(tmp_path_factory, chest, write_nifti):
    root, scan = tmp_path_factory.mktemp("archive"), chest[0]
    datasets = slices(scan)
    save(datasets[:20], root / "split/a")
    save(datasets[20:], root / "split/b")
    save(slices(scan) + slices(scan), root / "mixed")
    save(slices(scan), root / "cut")[-1].write_bytes(b"\0" * 128 + b"DICM")
    save(slices(scan), root / "zipped")
    shutil.make_archive(root / "zipped", "zip", root / "zipped")
    shutil.rmtree(root / "zipped")
    (root / "broken.zip").write_bytes(b"PK")
    (root / "notes.txt").write_text("not a scan")
    write_nifti(scan, root / "=cmd.nii.gz")
    write_nifti(replace(scan, voxels=scan.voxels + 1024), root / "deep/offset.nii.gz")
    return root


@pytest.fixture(scope="module")
def unbroken(archive, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    run = subprocess.run(
        [*GPUCAD, "batch", "calcium", archive, "-o", out, "--outputs", "json,report"], capture_output=True, text=True
    )
    assert run.returncode == 3, run.stderr
    (out / "log").write_text(run.stdout + run.stderr)
    return out


def test_every_study_gets_one_row(unbroken, scored):
    rows = rows_of(unbroken)
    assert [name.split("#")[0] for name in rows] == [
        "'=cmd.nii.gz",
        "broken.zip",
        "cut",
        "deep/offset.nii.gz",
        "mixed",
        "mixed",
        "split",
        "zipped.zip",
    ]
    for name, cause in (("broken.zip", "archive"), ("cut", "cut off"), ("deep/offset.nii.gz", "Hounsfield")):
        row = rows.pop(name)
        assert (row["status"], cause in row["reason"], row["agatston"], row["LAD"]) == ("refused", True, "", "")
    assert [float(row["agatston"]) for row in rows.values()] == pytest.approx([scored.agatston] * 5)
    with h5py.File(unbroken / "cohort.h5") as store:
        assert np.isnan(store["scores/agatston"][:]).tolist() == [False, True, True, True] + [False] * 4
        assert store["features"].shape == (5 * len(scored.lesions), len(store.attrs["feature_names"]))
        np.testing.assert_array_equal(store["features"][:, 13], store["lesions/peak_hu"])
        assert json.loads(store["provenance"][0])["model_sha256"] == scored.provenance["model_sha256"]


def test_no_name_or_birth_date_is_written(unbroken):
    written = b"".join(path.read_bytes() for path in unbroken.rglob("*") if path.is_file())
    assert b"Zzyzx" not in written and b"19470311" not in written


def test_a_rerun_does_only_what_changed_and_keeps_corrections(cli, chest, scored, write_nifti, tmp_path):
    for name in "ab":
        write_nifti(chest[0], tmp_path / f"{name}.nii.gz")
    command = "batch", "calcium", tmp_path, "-o", tmp_path / "out", "--workers", 1, "--outputs", "mask"

    def done(*more):
        status, out, error = cli(*command, *more)
        assert status == 0, error
        return int(out.split(" of them done now")[0].split()[-1])

    assert (done(), done()) == (2, 0)
    os.utime(tmp_path / "a.nii.gz", (1, 1))
    assert done() == 1
    lesion = scored.lesions[0]
    (tmp_path / "marks.csv").write_text(f"scan,x_mm,y_mm,z_mm,label\nb.nii.gz,{str(lesion.point_mm)[1:-1]},RCA\n")
    assert (done("--marks", tmp_path / "marks.csv"), done()) == (1, 0)
    row = rows_of(tmp_path / "out")["b.nii.gz"]
    assert (float(row["RCA"]), row["agatston"], row["corrected"]) == (lesion.agatston, row["RCA"], "yes")
    assert (done("--forget-marks"), done("--threshold", 140)) == (1, 2)
    (tmp_path / "marks.csv").write_text("scan,x_mm,y_mm,z_mm,label\nc,0,0,0,RCA\n")
    assert "no scan 'c'" in cli(*command, "--marks", tmp_path / "marks.csv")[2]
    assert "holds the results of `batch calcium`" in cli("batch", "vessels", *command[2:5])[2]


def test_a_crash_a_hang_or_lack_of_memory_costs_that_call_alone():
    with local_pool(2, timeout_s=5) as pool:
        results = dict(pool.run(misbehave, ["a", "crash", "b", "hang", "memory", "c"]))
    assert [results[name] for name in "abc"] == list("abc")
    for how, cause in (("crash", "crashed"), ("hang", "still running"), ("memory", "MemoryError")):
        assert isinstance(results[how], LostError) and cause in str(results[how])


def start(archive, out, **options):
    command = [*GPUCAD, "batch", "calcium", archive, "-o", out, "--outputs", "json,report"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def wait_for_a_result(out, run, count=1):
    while len(list(out.glob("scans/*/result.json"))) < count and run.poll() is None:
        time.sleep(0.01)


def test_killing_the_run_or_its_workers_loses_nothing(archive, unbroken, tmp_path):
    run = start(archive, tmp_path)
    wait_for_a_result(tmp_path, run)
    workers = psutil.Process(run.pid).children()
    run.kill()
    run.communicate()
    deadline = time.monotonic() + 10
    while any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers):
        assert time.monotonic() < deadline, "workers outlived their run"
        time.sleep(0.05)
    run = start(archive, tmp_path)
    wait_for_a_result(tmp_path, run, len(list(tmp_path.glob("scans/*/result.json"))) + 1)
    for worker in psutil.Process(run.pid).children()[:1] if run.poll() is None else ():
        worker.send_signal(signal.SIGKILL)
    run.communicate()
    assert (tmp_path / "results.csv").read_text() == (unbroken / "results.csv").read_text()


@pytest.mark.parametrize("room", [100_000, 350_000])
def test_a_full_disk_loses_nothing(archive, unbroken, tmp_path, room):
    error = start(
        archive, tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    ).communicate()[1]
    assert "Traceback" not in error and (
        "Free some space" in error or "failed" in (tmp_path / "results.csv").read_text()
    )
    start(archive, tmp_path).communicate()
    assert (tmp_path / "results.csv").read_text() == (unbroken / "results.csv").read_text()


def test_a_second_run_into_the_same_folder_is_refused(archive, tmp_path):
    for _ in range(2):  # With a new journal, and with one that exists.
        with open_journal(tmp_path, "calcium"):
            assert "another run" in start(archive, tmp_path).communicate()[1]


def test_a_journal_of_a_later_release_is_refused(cli, archive, tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    status, _, error = cli("batch", "calcium", archive, "-o", tmp_path)
    assert (status, "format version is 99" in error, "Upgrade gpucad" in error) == (3, True, True)


def test_a_dask_cluster_gives_the_same_results(cli, archive, unbroken, tmp_path, dask_cluster):
    with dask_cluster(tmp_path) as scheduler:
        status, *_ = cli(
            "batch", "calcium", archive, "-o", tmp_path, "--outputs", "json,report", "--scheduler", scheduler
        )
    assert (status, (tmp_path / "results.csv").read_text()) == (3, (unbroken / "results.csv").read_text())


def test_vessels_from_a_manifest(cli, write_nifti, tmp_path):
    for name, percent in (("narrow", 70), ("healthy", 0)):
        write_nifti(
            angiogram(
                lumen_share([narrowed(curved(40, 4), 20, percent, 8)], (0.5, 0.5, 0.5)), np.random.default_rng(0)
            ),
            tmp_path / f"{name}.nii.gz",
        )
    (tmp_path / "m.csv").write_text("Cohort\nID;Scan\nz;narrow.nii.gz\ny;healthy.nii.gz\nx;gone.nii\n")
    assert cli("batch", "vessels", tmp_path / "m.csv", "-o", tmp_path / "out")[0] == 3
    rows = list(rows_of(tmp_path / "out").values())
    assert [(row["id"], row["status"], row["stenosis"], row["max_percent_stenosis"][:1] != "") for row in rows] == [
        ("z", "ok", "1", True), ("y", "ok", "0", False), ("x", "refused", "", False)
    ]  # fmt: skip


def test_few_real_scans_need_review(cli, data, tmp_path):
    assert cli("batch", "calcium", data / "ct", "-o", tmp_path)[0] == 3
    status = json.loads((tmp_path / "summary.json").read_text())["status"]
    assert (status["ok"] + status["review"], status["refused"], status["failed"]) == (11, 4, 0)
    with open(tmp_path / "results.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["agatston"]]
    ordinary = [row["status"] for row in rows if "high_noise" not in row["flags"] and "lungdx" not in row["id"]]
    assert len(ordinary) == 7 and ordinary.count("review") <= len(ordinary) / 4
