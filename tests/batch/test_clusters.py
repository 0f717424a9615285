"""Clusters that fail, and clusters behind TLS. Everything listens on the loopback interface alone."""

import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import dask
import pytest
from distributed import KilledWorker, LocalCluster

from gpucad.batch.pools import ClusterError, Pool, cluster_pool

PAGE = Path(__file__).parents[2] / "docs/clusters.md"
TLS = "distributed.comm.tls"


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setenv("GPUCAD_CLUSTER_WAIT", "1.5")


def in_this_process(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def until_it_fails(address, after_two=lambda: None, items=range(-1, -100, -1)):
    """The message that ends a run, and the results before it."""
    results = []
    with pytest.raises(ClusterError) as ending, cluster_pool(address, 60) as pool:
        for item, result in pool.run(abs, items):
            assert result == -item
            results.append(result)
            if len(results) == 2:
                after_two()
    return str(ending.value), results


def test_results_that_had_arrived_come_before_the_failure():
    class FinishesTwo:
        def submit(self, isolated, function, arguments, *_):
            future = Future()
            if arguments[0] in (0, 2):
                future.set_result("done")
            return future

    results = []
    with pytest.raises(ClusterError, match="gone"):
        results += Pool(FinishesTwo(), lambda: 9, 1, failure=lambda: "gone").run(abs, range(4))
    assert sorted(results) == [(0, "done"), (2, "done")]


def test_workers_may_come_late_and_their_leaving_ends_the_run():
    with in_this_process(0) as cluster:
        threading.Timer(0.5, cluster.scale, [1]).start()
        message, results = until_it_fails(cluster.scheduler_address, lambda: cluster.scale(0))
    assert "no workers for 1.5 s" in message and 2 <= len(results) < 99


def test_calls_that_dask_blames_for_the_last_workers_end_are_not_lost(monkeypatch):
    async def blamed(*_, **__):
        raise KilledWorker("call", None, 3)

    monkeypatch.setattr("distributed.Client.submit", blamed)
    with in_this_process(0) as cluster:
        assert "no workers" in until_it_fails(cluster.scheduler_address)[0]


def test_a_cluster_that_cannot_load_the_work_is_named():
    class NotInstalled:
        def __reduce__(self):
            return __import__, ("not_installed_there",)

    with in_this_process(1) as cluster:
        message, _ = until_it_fails(cluster.scheduler_address, items=[NotInstalled()])
    assert "cannot run gpucad" in message and "not_installed_there" in message


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "mute"])
def test_a_port_without_a_scheduler(listening, monkeypatch):
    monkeypatch.setenv("GPUCAD_CLUSTER_WAIT", "0.1")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        assert "no dask scheduler answers" in until_it_fails(f"tcp://127.0.0.1:{port.getsockname()[1]}")[0]


def certified(folder):
    """Runs the docs' recipe for a certificate, and gives the variables that it sets."""
    recipe = next(code for code in re.findall(r"```bash\n(.*?)```", PAGE.read_text(), re.S) if "openssl" in code)
    lines = subprocess.run(["bash", "-ec", f"{recipe}env"], cwd=folder, check=True, capture_output=True, text=True)
    return dict(re.findall(r"^(DASK_DISTRIBUTED__COMM\w+)=(.*)", lines.stdout, re.M))


@pytest.fixture(scope="module")
def behind_tls(tmp_path_factory, dask_processes, require):
    """The address and the process of a scheduler with a worker. The module's last test kills it."""
    require(shutil.which("openssl") and os.name == "posix", "openssl and bash")
    folder = tmp_path_factory.mktemp("tls")
    variables = certified(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        dask.config.refresh()
        try:
            with dask_processes(folder, 1, "tls") as (address, scheduler, _):
                yield address, scheduler
        finally:
            patch.undo()
            dask.config.refresh()


def test_tls_works_as_the_docs_set_it_up(behind_tls):
    assert behind_tls[0].startswith("tls://127.0.0.1:")
    with cluster_pool(behind_tls[0], 60) as pool:
        assert dict(pool.run(abs, [-1, -2, -3])) == {-1: 1, -2: 2, -3: 3}


def test_wrong_certificates_are_named(behind_tls, tmp_path):
    certified(tmp_path)
    other, key = str(tmp_path / "dask.crt"), str(tmp_path / "dask.key")
    for settings, cause in (
        ({"ca-file": None}, "needs certificates"),
        ({"client.cert": str(tmp_path / "absent.crt")}, "cannot be loaded (No such file"),
        ({"client.key": key}, "cannot be loaded (KEY_VALUES_MISMATCH"),
        ({"ca-file": other}, "scheduler's certificate is not trusted"),
        ({"client.cert": other, "client.key": key}, "does not accept a certificate"),
    ):
        with dask.config.set({f"{TLS}.{name}": value for name, value in settings.items()}):
            assert cause in until_it_fails(behind_tls[0])[0]
    with dask.config.set({"distributed.comm.require-encryption": False}):
        assert "give its tls:// address" in until_it_fails(behind_tls[0].replace("tls:", "tcp:"))[0]


def test_a_scheduler_that_falls_silent_or_dies_ends_the_run(behind_tls, monkeypatch, capfd):
    address, scheduler = behind_tls
    message, results = until_it_fails(address, lambda: scheduler.send_signal(signal.SIGSTOP))
    scheduler.send_signal(signal.SIGCONT)
    assert "has not answered for 1.5 s" in message and len(results) >= 2

    monkeypatch.delenv("GPUCAD_CLUSTER_WAIT")
    started = time.monotonic()
    message, results = until_it_fails(address, scheduler.kill)
    assert "was lost" in message and len(results) >= 2 and time.monotonic() - started < 15
    assert "Traceback" not in capfd.readouterr().err
