"""The studies that one run finds."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gpucad.batch import discovery
from gpucad.batch.discovery import Files, Listing, Study, id_of, place_of
from gpucad.batch.isolation import LostError
from gpucad.batch.jobs import Settings
from gpucad.batch.journal import Journal
from gpucad.batch.pools import Pool
from gpucad.io.dicom.files import Source
from gpucad.io.fingerprint import stamp, stamp_files
from gpucad.io.marks import read_manifest

Progress = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""Wraps the steps of a stage, given its name and their number if known."""
SCHEMA = """
    CREATE TABLE parts (study TEXT, uid TEXT, files TEXT);
    CREATE INDEX by_study ON parts (study);
    CREATE TABLE found (id TEXT, study TEXT);
    CREATE INDEX by_id ON found (id);
"""


class Inventory:
    """Kept in a temporary database, so that memory does not grow with the number of files."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript(SCHEMA)
        self._run = self._database.execute
        self.passed_over: Counter[str] = Counter()
        """How many files of each kind are no scan."""

    def close(self) -> None:
        self._database.close()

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
        fields = json.loads(self._run("SELECT study FROM found WHERE id = ?", (name,)).fetchone()[0])
        return Study(**fields | {"id": name, "sources": tuple(Source(*file) for file in fields["sources"])})


def find_studies(root: Path, settings: Settings, journal: Journal, pool: Pool, progress: Progress) -> Inventory:
    """`root` is a folder or a manifest. The journal remembers the headers of files that have not changed."""
    found = Inventory()
    if not root.is_dir():
        for entry in read_manifest(root):
            found.add_study(
                Study(
                    entry.id,
                    str(entry.scan),
                    stamp(entry.scan.parent if entry.scan.name.upper() == "DICOMDIR" else entry.scan),
                    series=entry.series,
                )
            )
        return found

    def unread() -> Iterator[Files]:
        for files in discovery.files_under(root, settings.out, settings.pipeline):
            if files.is_scan:
                found.add_study(
                    Study(discovery.id_of(files.paths[0], root), files.paths[0], stamp(Path(files.paths[0])))
                )
            elif (listing := journal.listing(files.key)) is not None:
                found.add_files(listing)
            else:
                yield files

    for files, listing in progress(pool.run(discovery.list_studies, unread()), "Reading headers", None):
        if isinstance(listing, LostError):
            found.add_files(discovery.unlisted(files))
        else:
            journal.keep_listing(files.key, listing)
            found.add_files(listing)
    found.gather_studies(root)
    return found
