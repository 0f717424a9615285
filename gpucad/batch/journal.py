"""A batch's working state, in SQLite: each result is committed whole as it arrives, and the file is the run's lock."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpucad.batch.records import Correction, Place, Record
from gpucad.batch.upgrades import UPGRADES
from gpucad.errors import RefusedError, WriteError, check_version, naming
from gpucad.io.output import in_the_way
from gpucad.io.ownership import JOURNAL

VERSION = len(UPGRADES) + 1
FIRST_SCHEMA = (
    "CREATE TABLE pipeline (name TEXT)",
    "CREATE TABLE listings (key TEXT PRIMARY KEY, listing TEXT)",
    "CREATE TABLE results (id TEXT PRIMARY KEY, key TEXT, record TEXT)",
    "CREATE TABLE marks (id TEXT PRIMARY KEY, marks TEXT)",
)
"""A new journal starts as version 1 and is upgraded, so that new and old ones cannot come to differ."""


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    @contextmanager
    def together(self) -> Iterator[None]:
        """All the changes inside, or none."""
        self._run("BEGIN")
        try:
            yield
        except BaseException:
            with suppress(sqlite3.Error):  # A full disk has already rolled back.
                self._run("ROLLBACK")
            raise
        self._run("COMMIT")

    def _value(self, query: str, *arguments: object) -> Any:
        row = self._run(query, arguments).fetchone()
        return row and json.loads(row[0])

    def listing(self, key: str) -> Any:
        return self._value("SELECT listing FROM listings WHERE key = ?", key)

    def keep_listing(self, key: str, listing: object) -> None:
        self._run("REPLACE INTO listings VALUES (?, ?)", (key, json.dumps(listing)))

    def outputs(self) -> tuple[str, ...]:
        """The files that each scan gets, as last asked for."""
        return tuple(self._value("SELECT value FROM settings WHERE name = 'outputs'"))

    def keep_outputs(self, outputs: Iterable[str]) -> None:
        self._run("REPLACE INTO settings VALUES ('outputs', ?)", (json.dumps(sorted(outputs)),))

    def corrections(self) -> list[Correction]:
        stored = self._run("SELECT correction FROM corrections ORDER BY rowid")
        return [Correction.from_json(json.loads(text)) for (text,) in stored]

    def keep_corrections(self, corrections: Iterable[Correction]) -> None:
        """In place of all the earlier ones."""
        with self.together():
            self._run("DELETE FROM corrections")
            for correction in corrections:
                self._run("INSERT INTO corrections VALUES (?)", (json.dumps(correction.to_json()),))

    def places(self) -> dict[str, Place]:
        stored = self._run("SELECT id, place FROM results ORDER BY id")
        return {name: Place.from_json(json.loads(text)) for name, text in stored}

    def record(self, name: str, key: str | None = None) -> Record | None:
        """A scan's stored result; with `key`, only if it was made from that input and those settings."""
        return self._value("SELECT record FROM results WHERE id = ?1 AND key = coalesce(?2, key)", name, key)

    def keep_record(self, name: str, key: str, record: Record, place: Place) -> None:
        values = name, key, json.dumps(record), json.dumps(place.to_json())
        self._run("REPLACE INTO results VALUES (?, ?, ?, ?)", values)

    def unsettle(self, name: str) -> None:
        """Before a scan's files are written again, so that a run that is killed then does not take them as done."""
        self._run("UPDATE results SET key = '' WHERE id = ?", (name,))

    def drop(self, name: str) -> None:
        self._run("DELETE FROM results WHERE id = ?", (name,))


def _version(database: sqlite3.Connection, path: Path) -> int:
    """0 for a new file. Another program's database is refused before anything in it changes."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version:
        with naming(path):
            check_version(version, VERSION)
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if tables and not (version and {"pipeline", "results"} <= tables):
        raise in_the_way(path)
    return int(version)


def _bring_up_to_date(database: sqlite3.Connection, version: int, folder: Path, pipeline: str) -> None:
    if version == 0:
        for statement in FIRST_SCHEMA:
            database.execute(statement)
        database.execute("INSERT INTO pipeline VALUES (?)", (pipeline,))
    if (earlier := database.execute("SELECT name FROM pipeline").fetchone()[0]) != pipeline:
        raise RefusedError(f"{folder}: it holds the results of `batch {earlier}`. Choose another folder.")
    for upgrade in UPGRADES[max(version, 1) - 1 :]:
        upgrade(database, folder)
    database.execute(f"PRAGMA user_version = {VERSION}")


@contextmanager
def open_journal(folder: Path, pipeline: str) -> Iterator[Journal]:
    """The lock is the operating system's, so a run that is killed leaves none behind."""
    database = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(folder / JOURNAL, timeout=0.2, isolation_level=None)
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        version, journal = _version(database, folder / JOURNAL), Journal(database)
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1000;")
        with journal.together():
            _bring_up_to_date(database, version, folder, pipeline)
        yield journal
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise RefusedError(
                f"{folder}: another run is writing there. Wait for it, or choose another folder."
            ) from None
        raise WriteError(
            f"{folder / JOURNAL}: it cannot be used ({error}). Free some space and run the same command again."
        ) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise WriteError(f"{folder}: it cannot be written ({error.strerror}). Choose another place.") from None
    finally:
        if database:
            database.close()
