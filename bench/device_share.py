"""How much of each pipeline a GPU takes off the host, measured with no GPU.

    python -m bench.device_share [--ct SCAN]... [--angiogram SCAN]... [--json FILE]

`cpu_ms` is the CPU pipeline on one thread. `host_ms` is the time that the CUDA pipeline spends outside device work
under emulation, plus a charge for each operation and synchronisation. Their ratio bounds what a GPU can gain. It is not
a GPU's time, since it counts neither kernels nor transfers.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from gpucad import RefusedError, analyze_vessels, score_calcium
from gpucad.backends import limit_threads
from gpucad.bench.jobs import simulated_angiogram, simulated_chest
from gpucad.cli.common import EXIT_REFUSED, print_table
from gpucad.io import first_accepted, inputs_of
from gpucad.io.output import json_text, write_whole

OPERATION_MS, SYNCHRONISATION_MS = 0.010, 0.020
"""CuPy's Python and the driver's launch; and a wait with a small copy back."""
RUNS = 5
"""The two pipelines take turns, so that a busy moment on the machine slows both."""


def _milliseconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def measure(work: Callable[..., Any], source: Any) -> dict[str, Any]:
    """Medians, after a run of each that fills the caches and uploads the models."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from emulator import emulated_backend
    from emulator.ledger import LEDGER

    on_cpu, emulated = (partial(work, source, backend=backend) for backend in ("cpu", emulated_backend()))
    on_cpu(), emulated()
    cpu_ms, python_ms = [], []
    for _ in range(RUNS):
        cpu_ms.append(_milliseconds(on_cpu))
        LEDGER.clear()
        python_ms.append(_milliseconds(emulated) - 1000 * LEDGER.seconds)
    charged_ms = OPERATION_MS * LEDGER.operations + SYNCHRONISATION_MS * LEDGER.synchronisations
    return {
        "cpu_ms": round(statistics.median(cpu_ms), 2),
        "host_ms": round(statistics.median(python_ms) + charged_ms, 2),
        "operations": LEDGER.operations,
        "synchronisations": LEDGER.synchronisations,
        "launches": LEDGER.launches,
        "uploaded_mb": round(sum(size for size, _ in LEDGER.uploads) / 1e6, 2),
        "downloaded_mb": round(LEDGER.bytes_down / 1e6, 2),
    }


def main(
    ct: Annotated[list[Path] | None, typer.Option(metavar="SCAN", help="May be repeated.")] = None,
    angiogram: Annotated[list[Path] | None, typer.Option(metavar="SCAN", help="May be repeated.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write a row an input here.")] = None,
) -> None:
    """With no scan, the usual simulated chest and angiogram are measured."""
    limit_threads(1)
    rows, refused = [], False
    if not ct and not angiogram:
        rows.append({"input": "simulated chest", **measure(score_calcium, simulated_chest("usual"))})
        rows.append({"input": "simulated angiogram", **measure(analyze_vessels, simulated_angiogram("usual"))})
    for paths, purpose, work in ((ct, "calcium", score_calcium), (angiogram, "vessels", analyze_vessels)):
        for path in paths or ():
            try:
                rows.append({"input": str(path), **first_accepted(inputs_of(path, purpose), partial(measure, work))})
            except RefusedError as error:
                typer.echo(str(error), err=True)
                refused = True
    print_table(
        ("Input", "CPU ms", "Host ms", "Operations", "Syncs", "Launches", "Up MB", "Down MB", "CPU / host"),
        [(Path(name).name, *figures, figures[0] / figures[1]) for name, *figures in map(dict.values, rows)],
    )
    if json_file:
        write_whole(json_file, json_text(rows))
    raise typer.Exit(EXIT_REFUSED if refused else 0)


if __name__ == "__main__":
    typer.run(main)
