"""A batch's working state, in SQLite: each result is committed whole as it arrives, and the file is the run's lock."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpucad.batch.discovery import Listing, Study, id_of, place_of
from gpucad.errors import RefusedError, WriteError, check_version, naming
from gpucad.io.dicom.files import Source
from gpucad.io.fingerprint import stamp_files
from gpucad.io.marks import Mark

NAME, VERSION = "journal.sqlite", 1
SCHEMA = f"""
    CREATE TABLE pipeline (name TEXT);
    CREATE TABLE listings (key TEXT PRIMARY KEY, listing TEXT);
    CREATE TABLE results (id TEXT PRIMARY KEY, key TEXT, record TEXT);
    CREATE TABLE marks (id TEXT PRIMARY KEY, marks TEXT);
    PRAGMA user_version = {VERSION};
"""
THIS_RUN = """
    CREATE TEMP TABLE parts (study TEXT, uid TEXT, files TEXT);
    CREATE INDEX temp.by_study ON parts (study);
    CREATE TEMP TABLE found (id TEXT, study TEXT);
    CREATE INDEX temp.by_id ON found (id);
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

    def add_files(self, listing: Listing) -> None:
        """Files with one study UID are one study, wherever they lie. Those with none go by their folder."""
        for uid, files in listing.items():
            self._run(
                "INSERT INTO parts VALUES (?, ?, ?)", (json.dumps(uid or [place_of(files)]), uid, json.dumps(files))
            )

    def add_study(self, study: Study) -> None:
        fields = vars(study) | {"sources": [(source.path, source.member) for source in study.sources]}
        self._run("INSERT INTO found VALUES (?, ?)", (study.id, json.dumps(fields)))

    def gather_studies(self, root: Path) -> None:
        for key, uid in self._run("SELECT DISTINCT study, uid FROM parts").fetchall():
            files = sorted(
                tuple(file)
                for (part,) in self._run("SELECT files FROM parts WHERE study = ?", (key,))
                for file in json.loads(part)
            )
            place = place_of(files)
            stamp = stamp_files(dict.fromkeys(path for path, _ in files))
            self.add_study(
                Study(id_of(place, root), place, stamp, tuple(Source(*file) for file in files), study_uid=uid)
            )
        shared = "SELECT id FROM found GROUP BY id HAVING COUNT(*) > 1"
        self._run(f"UPDATE found SET id = id || '#' || json_extract(study, '$.study_uid') WHERE id IN ({shared})")

    def ids(self) -> list[str]:
        return [name for (name,) in self._run("SELECT id FROM found ORDER BY rowid")]

    def study(self, name: str) -> Study:
        fields = self._value("SELECT study FROM found WHERE id = ?", name)
        return Study(**fields | {"id": name, "sources": tuple(Source(*file) for file in fields["sources"])})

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
        database.executescript(THIS_RUN)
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
