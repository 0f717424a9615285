"""The script for a GPU machine, rehearsed under emulation and without the libraries that such a machine lacks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.gpu_targets import verdicts

ROOT = Path(__file__).parents[2]
ABSENT = ("SimpleITK", "dask", "distributed", "highdicom", "imagecodecs", "playwright", "python_calamine", "trimesh")


@pytest.fixture
def run_script(can_emulate, tmp_path):
    for name in ABSENT:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('{name} is not on the GPU machine')")

    def run(*steps, is_emulated=True):
        site = [tmp_path, *[ROOT / "tests/emulator/site"] * is_emulated]
        environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, site)),
            "CUDA_VISIBLE_DEVICES": "",
            "PYTEST_ADDOPTS": "--collect-only",
            "RACES": "--side 20 --repeats 1",
            "BATCH": "--scans 2 --side 128",
        }
        command = ["bash", ROOT / "bench/gpu_check.sh", tmp_path / "out", *steps]
        status = subprocess.run(command, env=environment, capture_output=True).returncode
        return status, (tmp_path / "out/log").read_text()

    return run


def test_the_steps_run_and_name_every_file_of_gpu_tests(run_script, request):
    status, log = run_script("tests", "races", "batch")
    assert (status, log.count("agree with SciPy"), "cuda: 2 scans" in log) == (0, 3, True), log
    marked = {item.nodeid.split("::")[0] for item in request.session.items if item.get_closest_marker("gpu")}
    assert marked - set(re.findall(r"^(\S+)::", log, re.MULTILINE)) <= {"tests/calcium/test_real_scans.py"}


def test_a_step_that_fails_or_a_missing_gpu_fails_the_script(run_script):
    status, log = run_script("races", is_emulated=False)
    assert (status, "== races" in log) == (1, False)
    status, log = run_script("misspelt")
    assert (status, "Failed: misspelt" in log) == (1, True)


def test_a_target_is_met_only_if_it_was_measured():
    common = {"input": "usual", "backend": "cuda", "job": "labelling with statistics"}
    rows = [
        common | {"who": "gpucad cuda", "median_s": 0.001},
        common | {"who": "cuCIM", "times_ours": 2.1},
        common | {"who": "cupyx", "times_ours": 1.9},
        common | {"who": "bkeccl", "error": "it failed"},
        common | {"who": "gpucad cuda", "job": "calcium, array to scores", "median_s": 0.024},
    ]
    assert [is_met for is_met, _ in verdicts(rows)] == [False, True, False, True]
