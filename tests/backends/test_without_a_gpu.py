"""What can be checked of the CUDA backend with no device."""

import inspect
import os
import re
import subprocess
import sys
import zipfile
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gpucad import BackendError, score_calcium
from gpucad.backends import cuda_obstacle, get_backend
from gpucad.backends.cpu import CpuBackend
from gpucad.backends.cuda import COMPILE_OPTIONS
from gpucad.doctor import check_classifiers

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
        "-k",
        "cuda or identical",
        tests,
    ]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]


def test_the_emulator_is_as_strict_as_cupy(emulated):
    on_device = emulated.upload(np.arange(4))
    for misuse in (lambda: on_device + np.arange(4), lambda: np.arange(4) + on_device, lambda: np.asarray(on_device)):
        with pytest.raises(TypeError):
            misuse()
    with pytest.raises(TypeError, match="expected"):
        emulated._launch("label.find_roots", 4, on_device, 2, on_device, on_device)


def test_everything_the_pipelines_call_exists_in_cupy(emulated, require, chest):
    require(find_spec("cupy"), "CuPy")
    import cupy
    from emulator.arrays import METHODS_USED

    from gpucad import Scan

    noisy = chest[0].voxels[:, ::2, ::2] + np.random.default_rng(0).normal(0, 60, (46, 128, 128)).astype(np.float32)
    thin = Scan(noisy.repeat(2, axis=0), chest[0].affine @ np.diag([0.5, 2, 2, 1]))
    assert score_calcium(thin, backend=emulated).agatston == score_calcium(thin, backend="cpu").agatston
    check_classifiers(emulated)
    assert len(emulated.xp.calls) > 10
    for name, keywords in emulated.xp.calls:
        function = getattr(cupy, name)
        if keywords:
            accepted = ("out", "dtype") if isinstance(function, cupy.ufunc) else inspect.signature(function).parameters
            assert set(keywords) <= set(accepted), name
    assert [name for name in METHODS_USED if not hasattr(cupy.ndarray, name)] == []


def test_cuda_never_falls_back(cli, tmp_path):
    if cuda_obstacle() is None:
        assert get_backend("cuda").name == "cuda"
        return
    with pytest.raises(BackendError):
        get_backend("cuda")
    status, _, error = cli("calcium", "score", "scan.nii", "-o", tmp_path, "--backend", "cuda")
    assert (status, "cannot run" in error) == (2, True)
    assert get_backend("auto").name == "cpu"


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
