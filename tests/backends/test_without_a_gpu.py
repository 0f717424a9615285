"""What can be checked of the CUDA backend with no device."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from emulator.arrays import USED
from emulator.ledger import LEDGER
from packaging.requirements import Requirement

from gpucad.backends import get_backend
from gpucad.backends.cpu import CpuBackend
from gpucad.backends.cuda_kernels import COMPILE_OPTIONS
from gpucad.doctor import check_classifiers, check_filters

KERNELS = sorted(path.name for path in files("gpucad.kernels").iterdir() if path.name.endswith(".cu"))


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_compile_without_spills(require, name, architecture):
    require(find_spec("cuda"), "NVRTC")
    from emulator.nvrtc import resources

    source = (files("gpucad.kernels") / name).read_text()
    usage = resources(source, architecture, COMPILE_OPTIONS)
    assert set(usage) == set(re.findall(r"__global__ void (\w+)", source))
    assert all(kernel["spill_bytes"] == kernel["stack_bytes"] == 0 for kernel in usage.values()), usage


def test_kernels_under_address_sanitizer(emulated, require):
    library = subprocess.run(["g++", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    require(os.path.isabs(library), "libasan")
    tests = Path(__file__).with_name("test_operations.py")
    # The C++ runtime must be loaded with the sanitizer, or an exception thrown in any extension module aborts.
    preload = f"{library} libstdc++.so.6"
    environment = os.environ | {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0", "CUDA_VISIBLE_DEVICES": ""}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--capture=sys",
        "-p",
        "no:cacheprovider",
        "-m",
        "gpu",
        tests,
    ]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]


def test_the_emulator_is_as_strict_as_cupy(emulated):
    on_device = emulated.upload(np.arange(4))
    for misuse in (lambda: on_device + np.arange(4), lambda: np.arange(4) + on_device, lambda: np.asarray(on_device)):
        with pytest.raises(TypeError):
            misuse()
    with pytest.raises(TypeError, match="device arrays"):
        on_device[np.arange(2)]
    with pytest.raises(TypeError, match="expected"):
        emulated._launch("label.find_roots", 4, on_device, 2, on_device, on_device)


def test_the_emulator_counts_what_cupy_hides(emulated):
    on_device = emulated.upload(np.arange(9))
    LEDGER.clear()
    on_device.reshape(3, 3).T[1:]
    assert (LEDGER.operations, LEDGER.seconds) == (0, 0)
    assert len(on_device[on_device > 4]) == 4
    assert (LEDGER.operations, LEDGER.synchronisations, LEDGER.launches > 2) == (2, 1, True)
    with pytest.raises(AttributeError):
        emulated.xp.unique(on_device)
    with pytest.raises(TypeError, match="cannot index"):
        emulated.elementwise(lambda xp, values: values[::-1], on_device)


def test_the_gpu_tests_pass_on_cupy_itself(can_emulate, require):
    require(find_spec("cupy") and find_spec("cuda"), "CuPy and NVRTC")
    # Without the real scans, on which CuPy's generated kernels would take the CPU minutes.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GPUCAD_TEST")}
    tests = Path(__file__).parents[1]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-p",
        "stand_in_driver",
        "-m",
        "gpu",
        tests,
    ]
    run = subprocess.run(command, env=environment | {"PYTHONPATH": str(tests)}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]


def test_our_calls_fit_cucims_source(machine, require):
    require(os.environ.get("GPUCAD_CUCIM_WHEEL"), "cuCIM's wheel, named by GPUCAD_CUCIM_WHEEL")
    machine()
    check_filters(get_backend("cuda"))
    wheel, calls = zipfile.ZipFile(os.environ["GPUCAD_CUCIM_WHEEL"]), [c for c in USED if c[0].startswith("cucim")]
    source = "".join(wheel.read(name).decode() for name in wheel.namelist() if re.match(r"cucim/skimage/.*\.py$", name))
    assert calls
    for path, *keywords in calls:
        *package, name = path.split(".")
        assert re.search(rf"\b{name}\b", wheel.read("/".join([*package, "__init__.pyi"])).decode())
        signatures = "".join(re.findall(rf"\ndef {name}\((.*?)\):", source, re.DOTALL))
        assert set(keywords) <= set(re.findall(r"\w+", signatures)), path


def test_without_cucim_scikit_image_works_on_the_host(machine, monkeypatch):
    machine()
    monkeypatch.setitem(sys.modules, "cucim", None)
    LEDGER.clear()
    check_filters(get_backend("cuda"))
    assert LEDGER.synchronisations == 4  # The proof, two results, and scikit-image's input.


def test_the_cuda_extras_ask_windows_for_nothing_that_it_lacks():
    with open(Path(__file__).parents[2] / "pyproject.toml", "rb") as file:
        extras = tomllib.load(file)["project"]["optional-dependencies"]

    def names(platform):
        wanted = [Requirement(line) for extra in ("cuda12", "cuda13", "cuml12", "cuml13") for line in extras[extra]]
        return {r.name.split("-")[0] for r in wanted if not r.marker or r.marker.evaluate({"sys_platform": platform})}

    assert (names("win32"), names("linux")) == ({"cupy"}, {"cupy", "cucim", "cuml"})


def test_our_calls_fit_cumls_signatures(require):
    require(os.environ.get("GPUCAD_CUML_WHEEL"), "cuML's wheel, named by GPUCAD_CUML_WHEEL")
    sources, keywords = zipfile.ZipFile(os.environ["GPUCAD_CUML_WHEEL"]), {}

    def spy(name):
        def make(**given):
            keywords.setdefault(name, set()).update(given)
            return getattr(CpuBackend().estimators(), name)(**given)

        return make

    backend = CpuBackend()
    backend.estimators = lambda: SimpleNamespace(SVC=spy("SVC"), NearestNeighbors=spy("NearestNeighbors"))
    check_classifiers(backend)
    for name, path, used in (
        ("SVC", "svm/svc.py", "support_vectors_ dual_coef_ intercept_"),
        ("NearestNeighbors", "neighbors/nearest_neighbors.pyx", "kneighbors 'brute'"),
    ):
        text = sources.read(f"cuml/{path}").decode()
        signature = re.search(rf"class {name}\w*\(.*?def __init__\((.*?)\):", text, re.DOTALL)[1]
        assert keywords[name] <= set(re.findall(r"(\w+)=", signature))
        assert all(word in text for word in used.split())
