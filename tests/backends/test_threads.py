"""The pipelines use one BLAS thread, and leave the caller's settings as they found them."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpucad import RefusedError, score_calcium
from gpucad.backends import cpu_boxes
from gpucad.backends.cpu import CpuBackend


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_one_blas_thread_inside_and_the_callers_own_after(chest, monkeypatch):
    inside, environment = [], dict(os.environ)

    def watched(volume):
        inside.append(blas_threads())
        return cpu_boxes.integral_volume(volume)

    monkeypatch.setattr(CpuBackend, "integral_volume", staticmethod(watched))
    with threadpool_limits(3, "blas"):
        score_calcium(chest[0], backend="cpu")
        assert (inside, blas_threads()) == ([{1}], {3})
        with pytest.raises(RefusedError):
            score_calcium(replace(chest[0], voxels=chest[0].voxels[:14]), backend="cpu")
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: score_calcium(chest[0], backend="cpu"), range(7)))
        assert (blas_threads(), dict(os.environ)) == ({3}, environment)
