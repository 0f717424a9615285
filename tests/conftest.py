import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gpucad import backends, score_calcium
from gpucad.backends import cuda_obstacle, get_backend
from gpucad.cli import main
from gpucad.io.volumes import nifti_bytes
from gpucad.simulate.chest import simulate_chest

collect_ignore = ["version1/write.py", "emulator/site"]
if "stand_in_driver" not in sys.modules:
    collect_ignore.append("stand_in_driver")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m gpu` picks the tests that run on the CUDA backend."""
    for item in items:
        if "cuda" in item.fixturenames or (
            getattr(item, "callspec", None) and item.callspec.params.get("backend") == "cuda"
        ):
            item.add_marker("gpu")


def needs(condition, what):
    """Skip without something optional, except in CI, where everything must run."""
    if not condition:
        (pytest.fail if os.environ.get("GPUCAD_TEST_ALL") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def require():
    return needs


@pytest.fixture(scope="session")
def data():
    needs(os.environ.get("GPUCAD_TEST_DATA"), "the reference scans, named by GPUCAD_TEST_DATA")
    return Path(os.environ["GPUCAD_TEST_DATA"])


@pytest.fixture(scope="session")
def cpu():
    return get_backend("cpu")


@pytest.fixture(scope="session")
def can_emulate():
    needs(sys.platform == "linux" and shutil.which("g++"), "Linux with g++ to emulate CUDA")


@pytest.fixture(scope="session")
def emulated(can_emulate):
    from emulator import emulated_backend

    return emulated_backend()


@pytest.fixture(scope="session")
def cuda(request):
    """The CUDA backend: on the GPU where there is one, and otherwise emulated."""
    return request.getfixturevalue("emulated") if cuda_obstacle() else get_backend("cuda")


@pytest.fixture
def machine(can_emulate, monkeypatch, tmp_path_factory):
    """Gives this process, and those that it starts, emulated cards in place of CuPy. It takes `Machine`'s keywords."""
    from emulator import SITE
    from emulator.arrays import Memory
    from emulator.library import emulated_modules

    def install(**cards):
        monkeypatch.setattr(Memory, "largest", Memory.largest)
        for name, module in emulated_modules(**cards).items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(backends, "_process", backends._Process())
        monkeypatch.syspath_prepend(SITE)
        monkeypatch.setenv("GPUCAD_EMULATED_MACHINE", json.dumps(cards))
        monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("seats")))

    return install


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def chest():
    """A small simulated scan, and its truth."""
    return simulate_chest(1, shape=(46, 256, 256), field_mm=210)


@pytest.fixture
def cli(capfd):
    """Run a command in this process. Gives its exit status, output and error output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code or 0, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def scored(chest):
    return score_calcium(chest[0], backend="cpu")


@pytest.fixture(scope="session")
def write_nifti():
    def write(scan, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(nifti_bytes(scan.voxels, scan.affine))
        return path

    return write
