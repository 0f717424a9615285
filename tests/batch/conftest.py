import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from distributed import Client

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def _cluster(folder):
    """A scheduler and two workers of one thread, each a process of its own. Gives the scheduler's address."""
    options, environment = (
        [*LOOPBACK, "--scheduler-file", folder / "scheduler.json"],
        {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *options],
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env=os.environ | environment,
        )
        for command in (["scheduler", "--port", "0"], *[["worker", "--nthreads", "1"]] * 2)
    ]
    try:
        with Client(scheduler_file=folder / "scheduler.json", timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield client.scheduler.address
    finally:
        for process in processes[::-1]:
            process.terminate()
            process.wait()


@pytest.fixture
def dask_cluster():
    return _cluster
