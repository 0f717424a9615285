"""The command line. It parses, calls and prints, and imports what a command needs only when that command runs."""

import sys

from gpucad.cli import batch, calcium, tools, vessels
from gpucad.cli.common import EXIT_REFUSED, EXIT_USAGE, make_app, say
from gpucad.errors import AccessError, BackendError, RefusedError, RowsError

app = make_app("Reads medical scans with no clicks. Research software, not a medical device.")
for name, group in (("calcium", calcium), ("vessels", vessels), ("batch", batch)):
    app.add_typer(group.app, name=name)
for command in (tools.demo, tools.doctor, tools.bench):
    app.command()(command)
app.callback()(tools.options)


def _run(arguments: list[str] | None) -> None:
    try:
        app(arguments, prog_name="gpucad")
    except PermissionError as error:  # Even asking whether a path exists can meet one.
        raise AccessError(
            f"{error.filename}: it cannot be reached ({error.strerror}). Check its folders' permissions."
        ) from None


def main(arguments: list[str] | None = None) -> None:
    try:
        _run(arguments)
    except (RefusedError, BackendError) as error:
        text = f"gpucad: {error}"
        for line in text.split("\n") if isinstance(error, RowsError) else [text]:
            say(line, err=True)
        sys.exit(EXIT_REFUSED if isinstance(error, RefusedError) else EXIT_USAGE)
