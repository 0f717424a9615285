"""Running the benchmark."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gpucad
from gpucad.backends import Backend, core_count, cuda_obstacle, get_backend
from gpucad.bench import jobs
from gpucad.bench.jobs import Job
from gpucad.bench.timing import copy_rate, peak_bytes, time_call
from gpucad.errors import naming
from gpucad.io import read_scan

FORMAT_VERSION = 1


def backends_for(choice: str) -> list[Backend]:
    """`auto` is every backend that can run here."""
    return [
        get_backend(name) for name in (["cpu", *["cuda"] * (cuda_obstacle() is None)] if choice == "auto" else [choice])
    ]


def hardware(backends: list[Backend]) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "version": gpucad.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": named[1] if named else platform.processor(),
        "cores": core_count(),
        "backends": {
            backend.name: {"description": backend.describe(), "copy_gb_s": copy_rate(backend) / 1e9}
            for backend in backends
        },
    }


def _inputs(
    sizes: Sequence[str], ct: Sequence[Path], angiograms: Sequence[Path], backend: Backend
) -> Iterator[tuple[str, Job]]:
    for size in () if ct or angiograms else sizes:
        for make, work in ((jobs.simulated_chest, jobs.calcium_jobs), (jobs.simulated_angiogram, jobs.vessel_jobs)):
            yield from (
                (f"{size} {'x'.join(map(str, make(size).voxels.shape))}", job) for job in work(make(size), backend)
            )
    for paths, purpose, work in ((ct, "calcium", jobs.calcium_jobs), (angiograms, "vessels", jobs.vessel_jobs)):
        for path in paths:
            scan = read_scan(path, purpose=purpose)
            with naming(path):
                every = (*(jobs.reading_jobs(path, scan) if backend.name == "cpu" else ()), *work(scan, backend))
            yield from (
                (f"{os.path.basename(os.path.abspath(path))} {'x'.join(map(str, scan.voxels.shape))}", job)
                for job in every
            )


def measure(
    backends: list[Backend],
    machine: dict[str, Any],
    sizes: Sequence[str],
    ct: Sequence[Path],
    angiograms: Sequence[Path],
    with_peers: bool,
) -> Iterator[dict[str, Any]]:
    """A row for each job and contender. Peers sit out the 10x inputs, on which some would take many minutes."""
    for backend in backends:
        for source, job in _inputs(sizes, ct, angiograms, backend):
            ours = time_call(job.call, backend)
            rate = job.bytes_moved and job.bytes_moved / ours.median_s / 1e9
            row = {"job": job.name, "input": source, "backend": backend.name}
            share = rate and rate / machine["backends"][backend.name]["copy_gb_s"]
            yield (
                row
                | vars(ours)
                | {
                    "who": f"gpucad {backend.name}",
                    "gb_s": rate,
                    "share_of_copy": share,
                    "peak_mb": peak_bytes(job.call, backend) / 1e6,
                }
            )
            for name, call in job.peers if with_peers and not source.startswith("10x ") else ():
                try:
                    theirs = time_call(call, backend)
                except Exception as error:  # A peer that cannot do this input is a result too.
                    yield row | {"who": name, "error": f"{type(error).__name__}: {error}"[:200]}
                else:
                    yield row | vars(theirs) | {"who": name, "times_ours": theirs.median_s / ours.median_s}
