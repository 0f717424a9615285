"""Options and printing that several commands share."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from gpucad.choices import BackendName
from gpucad.errors import IncompleteError, WriteError
from gpucad.text import printable

if TYPE_CHECKING:
    from gpucad.backends import Backend
    from gpucad.flag import Flag

T = TypeVar("T")
EXIT_USAGE, EXIT_REFUSED = 2, 3


BackendOption = Annotated[
    BackendName, typer.Option(case_sensitive=False, help="auto takes a GPU that works; cuda never falls back.")
]
OutFolder = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", file_okay=False, help="Folder for the results.")]
ModelOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A model made by `train`. Default: the shipped one.")
]
SeriesOption = Annotated[
    str | None, typer.Option(help="DICOM series by UID, number or description. Default: the best one.")
]


def say(line: str, *, err: bool = False) -> None:
    """Every line goes through here, since tags and file names can hold what a terminal would obey."""
    typer.echo(printable(line), err=err)


def make_app(summary: str) -> typer.Typer:
    # Plain help and tracebacks: Rich takes longer to import than the rest of start-up, and prints local variables.
    return typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


def choices(text: str, allowed: Sequence[str], option: str) -> list[str]:
    """A comma-separated choice among `allowed`."""
    chosen = [word.strip().lower() for word in text.split(",") if word.strip()]
    if unknown := [word for word in chosen if word not in allowed]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(allowed)}.", param_hint=option)
    return chosen


def open_backend(name: BackendName) -> "Backend":
    from gpucad.backends import get_backend, introduce

    backend = get_backend(name)
    say(introduce(backend, name))
    return backend


def on_backend(name: BackendName, work: Callable[["Backend"], T]) -> T:
    """For a long job, all of which the CPU does again, with a line that says why, if `auto`'s GPU fails."""
    from gpucad.backends import introduce

    first = open_backend(name)

    def announced(backend: "Backend") -> T:
        if backend is not first:
            say(introduce(backend, name))
        return work(backend)

    return first.run(announced)


@contextmanager
def no_stale(kind: str, folder: Path, *inputs: Path | None) -> Iterator[None]:
    """A run that ends with no new set of files sets the earlier one aside."""
    try:
        yield
    except IncompleteError:
        raise
    except BaseException:
        from gpucad.io.output import OutputFolder
        from gpucad.io.ownership import Kind

        with suppress(WriteError):  # The first error is the one to tell of.
            OutputFolder(folder, Kind(kind), inputs).set_aside()
        raise


def progress(steps: Iterable[T], label: str = "Reading", total: int | None = None) -> Iterator[T]:
    """A bar with the rate and the time left, on a terminal only."""
    if not sys.stderr.isatty():
        yield from steps
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        label,
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        "{task.fields[rate]:.1f} a second",
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(label, total=len(steps) if isinstance(steps, Sequence) else total, rate=0.0)
        for step in steps:
            yield step
            display.update(task, advance=1, rate=display.tasks[0].speed or 0.0)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    def show(cell: Any) -> str:
        return "-" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else printable(str(cell))

    lines = [list(header), *([show(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (
            cell.ljust(w) if i < text_columns else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(line, widths, strict=True))
        )
        say("  ".join(cells).rstrip())


def print_flags(flags: Iterable["Flag"]) -> None:
    for flag in flags:
        say(f"{'Review' if flag.review else 'Note'}: {flag.message}")
