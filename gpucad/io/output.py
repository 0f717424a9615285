"""Writing outputs whole or not at all, and never over a file of the user's."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gpucad.errors import WriteError
from gpucad.io.ownership import LEDGER, PREVIOUS_RESULT, RESULT, Kind, checksum, ledger_text, owned
from gpucad.io.tables import as_text

PREVIOUS = "previous"
"""The subfolder where a refusal leaves the files of the result before it."""
LAST_WRITTEN = (RESULT, "evaluation.json", "summary.json")
"""Where one of these exists, the rest of its set does."""
Content = bytes | str | Path
"""A path is a finished file in the same folder, made under `staged`."""


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise WriteError(f"{path}: it cannot be written ({cause}). Free some space or choose another place.") from None


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Gives a hidden name beside `path` to write under. Whatever still has that name at the end is removed."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
        finally:
            partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, names: Iterable[str]) -> None:
    """Those that a run left when it was killed. No other may be writing there."""
    for name in (*names, LEDGER):
        for partial in folder.glob(f".{name}.[0-9]*.partial"):
            partial.unlink()


def _fill(path: Path, content: bytes | str, durable: bool) -> None:
    with open(path, "wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_whole(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Readers see the old file or the new, never a part. `durable` also outlasts a power cut."""
    with staged(path) as partial:
        _fill(partial, content, durable)
        partial.replace(path)


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False, ensure_ascii=False) + "\n"


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([header, *(map(as_text, row) for row in rows)])
    return out.getvalue()


def in_the_way(path: Path) -> WriteError:
    return WriteError(
        f"{path}: gpucad did not write this file, or it has been changed since, so it is not replaced. "
        "Move it, or choose another place."
    )


def written_by_us(folder: Path) -> set[str]:
    return {name for files in owned(folder).values() for name, _ in files}


class OutputFolder:
    """One set of files in a folder, such as a scan's result. It never touches an input or anyone else's file."""

    def __init__(self, path: Path, kind: Kind, inputs: Iterable[str | Path | None] = ()) -> None:
        self.path, self._kind, self._owned = path, kind, owned(path)
        self._inputs = {os.path.realpath(each) for each in inputs if each}
        self._earlier = {name: digest for name, digest in self._owned.get(kind, ()) if not self._is_input(name)}

    def _is_input(self, name: str) -> bool:
        return os.path.realpath(self.path / name) in self._inputs

    def check(self, names: Iterable[str]) -> None:
        """Refuse if a file that may not be replaced has one of these names."""
        for name in names:
            if self._is_input(name):
                raise WriteError(f"{self.path / name}: it is an input, so it is not replaced. Choose another folder.")
            if name not in self._earlier and os.path.lexists(self.path / name):
                if any(name == other for files in self._owned.values() for other, _ in files):
                    raise WriteError(f"{self.path / name}: it is another command's output. Choose another folder.")
                raise in_the_way(self.path / name)

    def _record(self, files: Iterable[tuple[str, str]], durable: bool = False) -> None:
        inputs = {(name, digest) for name, digest in self._owned.get(self._kind, ()) if self._is_input(name)}
        self._owned[self._kind] = {*files, *inputs}
        write_whole(self.path / LEDGER, ledger_text(self._owned), durable=durable)

    def _remove(self, names: Iterable[str]) -> None:
        for name in sorted(names, key=lambda name: name not in LAST_WRITTEN):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            (self.path / PREVIOUS).rmdir()

    def write(self, files: Mapping[str, Content], *, durable: bool = False) -> None:
        """Replace the whole set. Every file is complete on the disk before any earlier one goes."""
        with ExitStack() as stack:
            made: dict[str, Path] = {}
            for name, content in files.items():
                made[name] = content if isinstance(content, Path) else stack.enter_context(staged(self.path / name))
                if not isinstance(content, Path):
                    _fill(made[name], content, durable)
            new = {name: checksum(path) or "" for name, path in made.items()}
            self.check(name for name in new if self._is_input(name) or checksum(self.path / name) != new[name])
            with _writing(self.path):
                self._record([*self._earlier.items(), *new.items()], durable)
                self._remove(name for name in self._earlier if name not in new or name in LAST_WRITTEN)
                for name in sorted(new, key=lambda name: name in LAST_WRITTEN):
                    made[name].replace(self.path / name)
                if self._earlier:
                    self._record(new.items(), durable)
        self._earlier = new

    def set_aside(self) -> None:
        """Keep the earlier set from passing for that of a run that was refused, without losing it."""
        aside = {name for name in self._earlier if name == PREVIOUS_RESULT or name.startswith(f"{PREVIOUS}/")}
        moves = {name: PREVIOUS_RESULT if name == RESULT else f"{PREVIOUS}/{name}" for name in self._earlier}
        moves = {name: place for name, place in moves.items() if name not in aside}
        if not moves:
            return
        moved = {moves[name]: self._earlier[name] for name in moves}
        with _writing(self.path):
            self._remove(aside)
            self._record([*self._earlier.items(), *moved.items()])
            for name in sorted(moves, key=lambda name: name not in LAST_WRITTEN):
                if os.path.lexists(place := self.path / moves[name]):
                    raise in_the_way(place)
                place.parent.mkdir(exist_ok=True)
                (self.path / name).rename(place)
        self._earlier = moved

    def discard(self) -> None:
        """Remove the set, and the folder if nothing else is in it."""
        with _writing(self.path):
            self._remove(self._earlier)
            if not any(owned(self.path).values()):
                (self.path / LEDGER).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()
        self._earlier = {}
