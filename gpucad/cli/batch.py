"""gpucad batch ..."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpucad.choices import BackendName
from gpucad.cli import calcium, common, vessels

if TYPE_CHECKING:
    from gpucad.batch.run import Outcome

app = common.make_app("Screen a cohort. Running the same command again does only what is missing, failed or changed.")
Root = Annotated[Path, typer.Argument(help="A folder tree, or a manifest CSV with a scan column and perhaps id.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one a core.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running dask scheduler, such as tcp://host:8786.")
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=1, help="Give up on a scan after this long.")]
Outputs = Annotated[
    str | None,
    typer.Option(help="Files for each scan, as for one scan, or none. Default: as in this cohort's last run."),
]
Prune = Annotated[bool, typer.Option("--prune", help="Drop the rows, and their files, of scans that are not found.")]
IDS_SHOWN = 10


def _outputs(text: str | None, allowed: Sequence[str]) -> tuple[str, ...] | None:
    if text is None:
        return None
    return () if text.strip().lower() == "none" else tuple(common.choices(text, allowed, "--outputs"))


def _print_outcome(outcome: "Outcome", pipeline: str) -> None:
    from gpucad.batch.pipelines import pipeline_named

    summary = outcome.summary
    statuses = ", ".join(f"{count} {status}" for status, count in summary["status"].items())
    common.say(f"{summary['scans']} scans, {outcome.done_now} of them done now: {statuses}")
    common.print_table((pipeline_named(pipeline).headline.title, "Scans"), summary["distribution"].items())
    if summary["causes"]:
        common.print_table(("Not scored", "Scans"), summary["causes"].items())
    if summary["passed_over"]:
        common.print_table(("Passed over", "Files"), summary["passed_over"].items())
    if outcome.pruned:
        common.say(f"Pruned {outcome.pruned} row(s) whose scans were not found.")
    if summary["not_found"]:
        common.say(f"{summary['not_found']} scan(s) were not found. Their rows stay, flagged, until --prune.")
    if idle := summary["corrections_without_a_scan"]:
        ids = ", ".join([*idle[:IDS_SHOWN], *["..."] * (len(idle) > IDS_SHOWN)])
        common.say(f"{len(idle)} correction(s) are kept, but their scans are gone or have changed: {ids}")


def _run(
    pipeline: str, root: Path, out: Path, backend: BackendName, model: Path | None, settings: dict[str, Any], **run: Any
) -> None:
    from gpucad.batch.jobs import Settings
    from gpucad.batch.pools import plan_workers
    from gpucad.batch.run import run_batch

    if not run["scheduler"]:
        line, run["workers"] = plan_workers(backend, run["workers"], run["timeout_s"])
        common.say(line)
    root, out = Path(os.path.abspath(root)), Path(os.path.abspath(out))
    outcome = run_batch(
        root,
        Settings(pipeline, out, backend.value, model and model.absolute(), **settings),
        progress=common.progress,
        **run,
    )
    _print_outcome(outcome, pipeline)
    common.say(f"Written to {out}: results.csv, cohort.h5, summary.json and report.html")
    if outcome.not_scored:
        left = f"{outcome.not_scored} of {outcome.summary['scans']} scans were not scored"
        common.say(f"gpucad: {left}. {out / 'results.csv'} gives the reasons.", err=True)
        raise typer.Exit(common.EXIT_REFUSED)


@app.command("calcium")
def score_all(
    root: Root,
    out: common.OutFolder,
    workers: Workers = None,
    scheduler: Scheduler = None,
    marks: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="CSV", help="Corrections, from reports or with a scan column; may be repeated. They are kept."
        ),
    ] = None,
    forget_marks: Annotated[bool, typer.Option("--forget-marks", help="Drop the corrections of earlier runs.")] = False,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    threshold: calcium.Threshold = 130,
    min_area: calcium.MinArea = 1.0,
    mass_factor: calcium.MassFactor = None,
    outputs: Outputs = None,
    prune: Prune = False,
    timeout: Timeout = 600,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Score coronary calcium in every study.

    Example: gpucad batch calcium archive/ -o cohort --workers 8
    """
    wanted = _outputs(outputs, calcium.OUTPUTS)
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
        prune=prune,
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
    outputs: Outputs = None,
    prune: Prune = False,
    timeout: Timeout = 600,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Analyse every angiogram, mask and surface.

    Example: gpucad batch vessels angiograms/ -o cohort --outputs json,report
    """
    settings = {
        "outputs": _outputs(outputs, vessels.OUTPUTS),
        "series": series,
        "options": vessels.input_options(threshold, kind, units),
    }
    _run(
        "vessels",
        root,
        out,
        backend,
        model,
        settings,
        prune=prune,
        workers=workers,
        scheduler=scheduler,
        timeout_s=timeout,
    )
