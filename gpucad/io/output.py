"""Writing output files whole or not at all."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpucad.errors import WriteError
from gpucad.io.tables import as_text

RESULT, PREVIOUS_RESULT = "result.json", "result.previous.json"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which then takes the place of `path`.

    Readers see the old file or the new, never a part.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise WriteError(f"{path}: it cannot be written ({cause}). Free some space or choose another place.") from None


def write_whole(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """`durable` also outlasts a power cut."""
    with replacing(path) as partial, open(partial, "wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False, ensure_ascii=False) + "\n"


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([header, *(map(as_text, row) for row in rows)])
    return out.getvalue()


def set_aside_result(folder: Path) -> None:
    """Keep an earlier run's result from passing for this run's, without losing it."""
    if (folder / RESULT).is_file():
        (folder / RESULT).replace(folder / PREVIOUS_RESULT)


def write_folder(folder: Path, files: Mapping[str, bytes | str]) -> None:
    """Write a result's files. result.json comes last, so that where it exists, the rest does."""
    set_aside_result(folder)
    for name in sorted(files, key=lambda name: name == RESULT):
        write_whole(folder / name, files[name])
    if RESULT in files:
        (folder / PREVIOUS_RESULT).unlink(missing_ok=True)
