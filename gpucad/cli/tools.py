"""gpucad demo, doctor and bench."""

from pathlib import Path
from typing import Annotated

import typer

import gpucad
from gpucad.choices import BackendName
from gpucad.cli import calcium, common, vessels


def _print_version(wanted: bool) -> None:
    if wanted:
        common.say(gpucad.__version__)
        raise typer.Exit


def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def demo(out: common.OutFolder = Path("gpucad-demo"), backend: common.BackendOption = BackendName.auto) -> None:
    """Simulate a heart and a vessel tree, analyse both, and write both reports.

    Example: gpucad demo -o gpucad-demo
    """
    import numpy as np

    from gpucad.backends import HOST
    from gpucad.calcium.pipeline import score_calcium
    from gpucad.calcium.training.evaluation import true_scores
    from gpucad.io.output import OutputFolder
    from gpucad.io.ownership import Kind
    from gpucad.io.volumes import nifti_bytes
    from gpucad.report.calcium import write_calcium
    from gpucad.report.vessels import write_vessels
    from gpucad.simulate.chest import simulate_chest
    from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share
    from gpucad.vessels.pipeline import analyze_vessels

    device = common.open_backend(backend)
    scan, truth = simulate_chest(1, shape=(50, 384, 384), field_mm=260)
    tree = angiogram(lumen_share(diseased_tree()[0], (0.45, 0.45, 0.45)), np.random.default_rng(0))
    inputs = {"chest.nii.gz": scan, "angiogram.nii.gz": tree}
    OutputFolder(out, Kind.demo).write({name: nifti_bytes(each.voxels, each.affine) for name, each in inputs.items()})
    result = write_calcium(score_calcium(scan, backend=device), out / "calcium")
    inserted = true_scores(truth, result.detail.survey.slabs.grid, HOST).sum()
    common.say("")
    common.say(f"A simulated chest, with coronary calcium that scores {inserted:.1f}:")
    calcium.print_result(result)

    common.say("")
    common.say("A simulated angiogram, with a 60% stenosis and a 6 mm aneurysm:")
    vessels.print_result(write_vessels(analyze_vessels(tree, backend=device), out / "vessels"))
    common.say("")
    common.say(f"Open {out / 'calcium' / 'report.html'} and {out / 'vessels' / 'report.html'}")


def doctor(backend: common.BackendOption = BackendName.auto) -> None:
    """Say which backend is in use and why, and check it against NumPy and SciPy. Exits 1 if a check fails.

    Example: gpucad doctor
    """
    from gpucad.doctor import examine

    findings = list(examine(common.open_backend(backend)))
    common.print_table(("Check", "Result", ""), findings, text_columns=3)
    raise typer.Exit(int(any(verdict == "FAILED" for _, verdict, _ in findings)))


def bench(
    peers: Annotated[
        bool, typer.Option("--peers", help="Also time whichever other libraries are installed. This takes minutes.")
    ] = False,
    json_file: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", help="Write the figures here, and a plot beside them as PNG."),
    ] = None,
    sizes: Annotated[str, typer.Option(help="Simulated inputs: any of these.")] = "small,usual,10x",
    ct: Annotated[
        list[Path] | None,
        typer.Option(metavar="SCAN", help="A CT of yours in place of simulated inputs; may be repeated."),
    ] = None,
    angiogram: Annotated[
        list[Path] | None, typer.Option(metavar="SCAN", help="An angiogram or mask of yours; may be repeated.")
    ] = None,
    backend: Annotated[BackendName, typer.Option(help="auto times every backend present.")] = BackendName.auto,
) -> None:
    """Time each kernel and both pipelines on this machine, after checking their results.

    Example: gpucad bench --peers --json bench.json
    """
    chosen = common.choices(sizes, ("small", "usual", "10x"), "--sizes")
    from gpucad.bench import run
    from gpucad.io.output import in_the_way, json_text, write_whole
    from gpucad.io.ownership import is_bench_file

    if json_file:
        plot_file = json_file.with_name(f"{json_file.stem}.png")
        if not is_bench_file(json_file) and (taken := [path for path in (json_file, plot_file) if path.exists()]):
            raise in_the_way(taken[0])
    backends = run.backends_for(backend.value)
    machine = run.hardware(backends)
    common.say("{cpu}, {cores} cores, {system}, Python {python}".format(**machine))
    for name, facts in machine["backends"].items():
        common.say(f"{name}: {facts['description']}; a plain copy moves {facts['copy_gb_s']:.1f} GB/s")
    rows = list(common.progress(run.measure(backends, machine, chosen, ct or (), angiogram or (), peers), "Timing"))
    scales = {"median_s": 1000, "spread_s": 1000, "gb_s": 1, "share_of_copy": 100, "peak_mb": 1, "times_ours": 1}
    common.print_table(
        ("Input", "Job", "Who", "Median ms", "Spread ms", "GB/s", "% of copy", "Peak MB", "x ours"),
        [
            (
                r["input"],
                r["job"],
                r["who"] + " (failed)" * ("error" in r),
                *(r.get(k) and r[k] * by for k, by in scales.items()),
            )
            for r in rows
        ],
        text_columns=3,
    )
    if json_file:
        from gpucad.report.plots import time_bars

        write_whole(json_file, json_text({"format_version": run.FORMAT_VERSION, "hardware": machine, "rows": rows}))
        bars = [(f"{r['input']}, {r['job']}", r["who"], r["median_s"]) for r in rows if "error" not in r]
        write_whole(plot_file, time_bars(bars))
