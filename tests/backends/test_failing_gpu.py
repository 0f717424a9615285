"""What `auto` and `cuda` do when the card is missing, old, full or runs out of memory."""

import json
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from gpucad import BackendError, Scan, analyze_vessels, score_calcium, write_calcium
from gpucad.backends import get_backend, threads
from gpucad.learn.classifiers import Svm
from gpucad.learn.search import search_svm
from gpucad.simulate.vessels import curved, lumen_share

FAILURES = {
    "is too old: its compute capability is 7.0, and this CUDA needs 7.5": {"capability": 70},
    "is full, with 0 MiB free": {"free": 0},
    "is full, with 100 MiB free": {"free": 100 << 20},
    "ran out of memory": {"largest_array": 1 << 20},
}


@pytest.fixture(scope="module")
def path(chest, write_nifti, tmp_path_factory):
    return write_nifti(chest[0], tmp_path_factory.mktemp("scan") / "chest.nii.gz")


@pytest.mark.parametrize("cause", FAILURES)
def test_auto_goes_to_the_cpu_and_says_why(machine, cli, path, scored, tmp_path, cause):
    machine(**FAILURES[cause])
    status, out, error = cli("calcium", "score", path, "-o", tmp_path, "--outputs", "json")
    result = json.loads((tmp_path / "result.json").read_text())
    assert (status, error, result["backend"], result["agatston"]) == (0, "", "cpu", scored.agatston)
    (flag,) = (flag for flag in result["flags"] if flag["code"] == "gpu_failed")
    assert cause in flag["message"] and cause in out and not flag["review"]


@pytest.mark.parametrize(("cause", "cards"), [*FAILURES.items(), ("CuPy finds no GPU", {"cards": 0})])
def test_cuda_gives_one_message_and_no_result(machine, cli, path, scored, tmp_path, cause, cards):
    machine(**cards)
    write_calcium(scored, tmp_path, ["json"])
    status, _, error = cli("calcium", "score", path, "-o", tmp_path, "--backend", "cuda")
    assert (status, error.count("\n"), cause in error, "Use the cpu backend" in error) == (2, 1, True, True)
    assert not (tmp_path / "result.json").exists()


def test_having_no_gpu_needs_no_remark(machine, monkeypatch, chest, scored):
    machine(cards=0)
    assert score_calcium(chest[0]).flags == scored.flags
    machine()
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert score_calcium(chest[0]).flags == scored.flags
    with pytest.raises(BackendError, match="CuPy is not installed"):
        get_backend("cuda")


def test_a_launch_that_fails_is_found_before_any_work(machine, monkeypatch):
    def refuse(**source):
        raise RuntimeError("CUDA_ERROR_NO_BINARY_FOR_GPU")

    machine()
    monkeypatch.setattr(sys.modules["cupy"], "RawModule", refuse)
    assert "failed (CUDA_ERROR_NO_BINARY_FOR_GPU)" in get_backend("auto").fallback


def test_a_card_that_was_full_is_tried_again(machine):
    machine(free=0)
    assert get_backend("auto").name == "cpu"
    sys.modules["cupy"].cuda.free = None
    assert get_backend("auto").name == "cuda"


def test_only_the_scan_that_does_not_fit_leaves_the_card(machine, chest, scored):
    machine(largest_array=40 << 20)
    large = Scan(chest[0].voxels.repeat(8, axis=0), chest[0].affine @ np.diag([1 / 8, 1, 1, 1]))
    results = [score_calcium(scan) for scan in (large, chest[0])]
    assert [result.backend for result in results] == ["cpu", "cuda"]
    assert results[1].lesions == scored.lesions


def test_vessels_and_training_fall_back_too(machine, cli, path, scored, tmp_path):
    machine(largest_array=1 << 14)
    tube = lumen_share([curved(30, 4)], (0.5, 0.5, 0.5))
    result = analyze_vessels(replace(tube, voxels=tube.voxels > 0.5))
    assert (result.backend, [flag.code for flag in result.flags]) == ("cpu", ["gpu_failed"])
    (tmp_path / "r.csv").write_text(f"x_mm,y_mm,z_mm,label\n{str(scored.lesions[0].point_mm)[1:-1]},LAD\n")
    (tmp_path / "m.csv").write_text(f"scan,reference\n{path},r.csv\n")
    status, out, _ = cli("calcium", "evaluate", tmp_path / "m.csv", "-o", tmp_path / "e")
    assert (status, "Backend: cpu" in out, "ran out of memory" in out) == (0, True, True)


def test_a_fault_of_ours_is_not_taken_for_the_cards(machine):
    machine()
    with pytest.raises(ZeroDivisionError):
        get_backend("auto").run(lambda backend: 1 / (backend.name == "cpu"))


def test_an_svm_search_without_cuml_uses_several_threads(emulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", None)
    monkeypatch.setattr(threads, "core_count", lambda: 2)
    both, seen, fit = threading.Barrier(2, timeout=30), set(), Svm.fit

    def fit_once_both_have_come(*arguments, **keywords):
        if len(seen) < 2:
            seen.add(threading.get_ident())
            both.wait()
        return fit(*arguments, **keywords)

    monkeypatch.setattr(Svm, "fit", fit_once_both_have_come)
    x = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
    search_svm(x, x[:, 0] > 0, np.arange(60), emulated)
    assert len(seen) == 2
