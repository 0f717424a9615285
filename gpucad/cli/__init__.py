"""The command line. It parses, calls and prints, and imports what a command needs only when that command runs."""

import sys

import typer

from gpucad.cli import calcium, tools
from gpucad.cli.common import make_app
from gpucad.errors import BackendError, RefusedError

EXIT_USAGE, EXIT_REFUSED = 2, 3

app = make_app("Reads medical scans with no clicks. Research software, not a medical device.")
app.add_typer(calcium.app, name="calcium")
for command in (tools.demo, tools.doctor):
    app.command()(command)
app.callback()(tools.options)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="gpucad")
    except (RefusedError, BackendError) as error:
        typer.echo(f"gpucad: {error}", err=True)
        sys.exit(EXIT_REFUSED if isinstance(error, RefusedError) else EXIT_USAGE)
