import csv
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from gpucad import score_calcium
from gpucad.batch import pools
from gpucad.simulate.chest import simulate_chest

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
START_S = 60


@contextmanager
def _dask(folder, *command):
    process = subprocess.Popen(
        [sys.executable, "-m", "dask", *command, *LOOPBACK, "--scheduler-file", folder / "scheduler.json"],
        stderr=subprocess.DEVNULL,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def _processes(folder, workers, protocol="tcp"):
    """A scheduler and workers of one thread, each a process of its own. Gives the address and the processes."""
    from distributed import Client

    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * workers]
    with ExitStack() as stack:
        processes = [stack.enter_context(_dask(folder, *command, "--protocol", protocol)) for command in commands]
        file, deadline = folder / "scheduler.json", time.monotonic() + START_S
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with Client(address, timeout=START_S, set_as_default=False) as client:
            if workers:
                client.wait_for_workers(workers, timeout=START_S)
        yield address, *processes


@pytest.fixture(scope="session")
def dask_processes():
    return _processes


@pytest.fixture
def dask_cluster():
    @contextmanager
    def two_workers(folder):
        with _processes(folder, 2) as (address, *_):
            yield address

    return two_workers


@pytest.fixture(scope="session")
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
