"""A batch's working state, in SQLite: each result is committed whole as it arrives, and the file is the run's lock."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpucad.batch.discovery import Listing
from gpucad.errors import RefusedError, WriteError, check_version, naming
from gpucad.io.marks import Mark

NAME, VERSION = "journal.sqlite", 1
SCHEMA = f"""
    CREATE TABLE pipeline (name TEXT);
    CREATE TABLE listings (key TEXT PRIMARY KEY, listing TEXT);
    CREATE TABLE results (id TEXT PRIMARY KEY, key TEXT, record TEXT);
    CREATE TABLE marks (id TEXT PRIMARY KEY, marks TEXT);
    PRAGMA user_version = {VERSION};
"""


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def _value(self, query: str, *arguments: object) -> Any:
        row = self._run(query, arguments).fetchone()
        return row and json.loads(row[0])

    def listing(self, key: str) -> Listing | None:
        return self._value("SELECT listing FROM listings WHERE key = ?", key)

    def keep_listing(self, key: str, listing: Listing) -> None:
        self._run("REPLACE INTO listings VALUES (?, ?)", (key, json.dumps(listing)))

    def marks(self, name: str) -> list[Mark] | None:
        stored = self._value("SELECT marks FROM marks WHERE id = ?", name)
        return stored and [Mark.from_json(mark) for mark in stored]

    def keep_marks(self, name: str, marks: list[Mark]) -> None:
        self._run("REPLACE INTO marks VALUES (?, ?)", (name, json.dumps([mark.to_json() for mark in marks])))

    def forget_marks(self) -> None:
        self._run("DELETE FROM marks")

    def record(self, name: str, key: str | None = None) -> dict[str, Any] | None:
        """A scan's stored result; with `key`, only if it was made from that input and those settings."""
        return self._value("SELECT record FROM results WHERE id = ?1 AND key = coalesce(?2, key)", name, key)

    def keep_record(self, name: str, key: str, record: dict[str, Any]) -> None:
        self._run("REPLACE INTO results VALUES (?, ?, ?)", (name, key, json.dumps(record)))


@contextmanager
def open_journal(folder: Path, pipeline: str) -> Iterator[Journal]:
    """The lock is the operating system's, so a run that is killed leaves none behind."""
    database = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(folder / NAME, timeout=0.2, isolation_level=None)
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA "
            "cache_size = -1000;"
        )
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version == 0:
            database.executescript(f"BEGIN; {SCHEMA} INSERT INTO pipeline VALUES ('{pipeline}'); COMMIT;")
        else:
            with naming(folder / NAME):
                check_version(version, VERSION)
        if (earlier := database.execute("SELECT name FROM pipeline").fetchone()[0]) != pipeline:
            raise RefusedError(f"{folder}: it holds the results of `batch {earlier}`. Choose another folder.")
        yield Journal(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise RefusedError(
                f"{folder}: another run is writing there. Wait for it, or choose another folder."
            ) from None
        raise WriteError(
            f"{folder / NAME}: it cannot be used ({error}). Free some space and run the same command again."
        ) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise WriteError(f"{folder}: it cannot be written ({error.strerror}). Choose another place.") from None
    finally:
        if database:
            database.close()
