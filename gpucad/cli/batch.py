"""gpucad batch ..."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gpucad.choices import BackendName
from gpucad.cli import calcium, common, vessels

app = common.make_app("Screen a cohort. Running the same command again does only what is missing, failed or changed.")
Root = Annotated[Path, typer.Argument(help="A folder tree, or a manifest CSV with a scan column and perhaps id.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one a core.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running dask scheduler, such as tcp://host:8786.")
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=1, help="Give up on a scan after this long.")]
Outputs = Annotated[
    str, typer.Option(help="Files for each scan, as for one scan. Default: a report for scans to review only.")
]


def _run(
    pipeline: str, root: Path, out: Path, backend: BackendName, model: Path | None, settings: dict[str, Any], **run: Any
) -> None:
    from gpucad.batch.jobs import Settings
    from gpucad.batch.pipelines import pipeline_named
    from gpucad.batch.pools import plan_workers
    from gpucad.batch.run import run_batch

    if not run["scheduler"]:
        line, run["workers"] = plan_workers(backend, run["workers"], run["timeout_s"])
        common.say(line)
    root, out = Path(os.path.abspath(root)), Path(os.path.abspath(out))
    summary = run_batch(
        root,
        Settings(pipeline, out, backend.value, model and model.absolute(), **settings),
        progress=common.progress,
        **run,
    )
    common.say(
        f"{summary['scans']} scans, {summary['done_now']} of them done now: "
        + ", ".join(f"{n} {status}" for status, n in summary["status"].items())
    )
    common.print_table((pipeline_named(pipeline).headline.title, "Scans"), summary["distribution"].items())
    if summary["causes"]:
        common.print_table(("Not scored", "Scans"), summary["causes"].items())
    common.say(f"Written to {out}: results.csv, cohort.h5, summary.json and report.html")
    if left := summary["status"]["refused"] + summary["status"]["failed"]:
        common.say(
            f"gpucad: {left} of {summary['scans']} scans were not scored. {out / 'results.csv'} gives the reasons.",
            err=True,
        )
        raise typer.Exit(common.EXIT_REFUSED)


@app.command("calcium")
def score_all(
    root: Root,
    out: common.OutFolder,
    workers: Workers = None,
    scheduler: Scheduler = None,
    marks: Annotated[
        list[Path] | None,
        typer.Option(metavar="CSV", help="Corrections, with a scan column; may be repeated. Later runs keep them."),
    ] = None,
    forget_marks: Annotated[bool, typer.Option("--forget-marks", help="Drop the corrections of earlier runs.")] = False,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    threshold: calcium.Threshold = 130,
    min_area: calcium.MinArea = 1.0,
    mass_factor: calcium.MassFactor = None,
    outputs: Outputs = "",
    timeout: Timeout = 600,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Score coronary calcium in every study.

    Example: gpucad batch calcium archive/ -o cohort --workers 8
    """
    wanted = tuple(common.choices(outputs, calcium.OUTPUTS, "--outputs"))
    from gpucad.calcium.scoring import Rule

    settings = {"outputs": wanted, "series": series, "options": {"rule": Rule(threshold, min_area, mass_factor)}}
    _run(
        "calcium",
        root,
        out,
        backend,
        model,
        settings,
        marks=marks or (),
        forget_marks=forget_marks,
        workers=workers,
        scheduler=scheduler,
        timeout_s=timeout,
    )


@app.command("vessels")
def analyze_all(
    root: Root,
    out: common.OutFolder,
    workers: Workers = None,
    scheduler: Scheduler = None,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    threshold: vessels.Threshold = None,
    kind: vessels.Kind = None,
    units: vessels.Units = None,
    outputs: Outputs = "",
    timeout: Timeout = 600,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Analyse every angiogram, mask and surface.

    Example: gpucad batch vessels angiograms/ -o cohort --outputs json,report
    """
    settings = {
        "outputs": tuple(common.choices(outputs, vessels.OUTPUTS, "--outputs")),
        "series": series,
        "options": vessels.input_options(threshold, kind, units),
    }
    _run("vessels", root, out, backend, model, settings, workers=workers, scheduler=scheduler, timeout_s=timeout)
