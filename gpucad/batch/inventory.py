"""The studies that one run finds."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gpucad.batch import discovery
from gpucad.batch.discovery import File, Files, Listing, Study
from gpucad.batch.isolation import LostError
from gpucad.batch.jobs import Settings
from gpucad.batch.journal import Journal
from gpucad.batch.naming import folder_of, id_of, ids_of_dicom, last_resorts, without_copies
from gpucad.batch.patients import Traits, patients_of
from gpucad.batch.pools import Pool
from gpucad.errors import RefusedError
from gpucad.io.files import Source, source_at
from gpucad.io.fingerprint import digest, stamp, stamp_files
from gpucad.io.kinds import EMPTY_FILES
from gpucad.io.marks import read_manifest
from gpucad.io.packed import data_sources, is_packed

Progress = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""Wraps the steps of a stage, given its name and their number if known."""
# Whatever holds a path is JSON, since SQLite takes only valid UTF-8.
SCHEMA = """
    CREATE TABLE parts (
        study TEXT, key TEXT, uid TEXT, folder TEXT, files TEXT, withheld TEXT, traits TEXT, are_notes INTEGER,
        reference TEXT, step TEXT
    );
    CREATE INDEX by_study ON parts (study);
    CREATE INDEX by_uid ON parts (uid);
    CREATE INDEX by_folder ON parts (folder);
    CREATE TABLE damaged (file TEXT);
    CREATE TABLE placed (file TEXT, owners TEXT);
    CREATE TABLE empty (folder TEXT, file TEXT);
    CREATE TABLE found (id TEXT, other_ids TEXT, study TEXT);
    CREATE INDEX by_id ON found (id);
"""


def _text(source: Source) -> str:
    return json.dumps([source.path, source.member])


def _source(file: File) -> Source:
    return Source(file["path"], file["member"])


def _study_name(key: str, uid: str, folder: Source) -> str:
    """One patient's files with one study UID are one study, wherever they lie. Those with none go by folder."""
    return json.dumps([key, uid, "" if key and uid else _text(folder)])


class Inventory:
    """Kept in a temporary database, so that memory does not grow with the number of files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript(f"{SCHEMA} BEGIN;")  # Nothing need ever be committed.
        self._run = self._database.execute
        self.passed_over: Counter[str] = Counter()
        """How many files of each kind are part of no row."""

    def close(self) -> None:
        self._database.close()

    def ids(self) -> list[str]:
        return [name for (name,) in self._run("SELECT id FROM found ORDER BY rowid")]

    def study(self, name: str) -> Study:
        fields = json.loads(self._run("SELECT study FROM found WHERE id = ?", (name,)).fetchone()[0])
        return Study(**fields | {"id": name, "sources": tuple(Source(*file) for file in fields["sources"])})

    def add_study(self, study: Study, other_ids: Iterable[str] = ()) -> None:
        """`other_ids` are tried in turn if another study has its id."""
        fields = vars(study) | {"sources": [(source.path, source.member) for source in study.sources]}
        self._run("INSERT INTO found VALUES (?, ?, ?)", (study.id, json.dumps(list(other_ids)), json.dumps(fields)))

    def add_listing(self, listing: Listing) -> None:
        for images in listing["images"]:
            folder = Source(*images["files"][0]).folder
            self._add_part(
                images["key"],
                images["study_uid"],
                folder,
                images["files"],
                traits=images["traits"],
                are_notes=images["are_notes"],
                sitting=images["sitting"],
            )
        for file in listing["damaged"]:
            self._run("INSERT INTO damaged VALUES (?)", (json.dumps(file),))
        for file in listing["rows"]:
            self._add_row(file)
        for file in listing["empty"]:
            self._run("INSERT INTO empty VALUES (?, ?)", (_text(_source(file).folder), json.dumps(file)))
        self.passed_over += Counter(listing["passed_over"])

    def finish(self) -> None:
        """Gather the DICOM files into studies, and give each row an id of its own."""
        self._join_notes()
        self._part_patients()
        lost_slices = "json_extract(file, '$.refusal') != '' AND folder IN (SELECT folder FROM parts)"
        self._run(f"INSERT INTO damaged SELECT file FROM empty WHERE {lost_slices}")
        self._run(f"DELETE FROM empty WHERE {lost_slices}")
        self._place_damaged()
        for (study,) in self._run("SELECT DISTINCT study FROM parts"):
            self._gather(study)
        self._settle_ids()
        for folder, files in self._run("SELECT folder, json_group_array(json(file)) FROM empty GROUP BY folder"):
            self._add_empty(Source(*json.loads(folder)), json.loads(files))
        self.passed_over = Counter(dict(sorted(self.passed_over.items())))

    def _add_row(self, file: File) -> None:
        source, refusal = _source(file), file["refusal"]
        name = id_of(source, self._root)
        data = data_sources(source) if not source.member and not refusal and is_packed(source) else []
        study = Study(
            name,
            source.path,
            stamp_files(each.path for each in (source, *data)),
            part=source.member,
            member="" if refusal else source.member,
            refusal=refusal,
            withheld=file["withheld"],
        )
        self.add_study(study, last_resorts(name, source, source.member, self._root))

    def _add_part(
        self,
        key: str,
        uid: str,
        folder: Source,
        files: list[tuple[str, str]],
        withheld: str = "",
        traits: Traits = (),
        are_notes: bool = False,
        sitting: tuple[str, str] = ("", ""),
    ) -> None:
        where = (_study_name(key, uid, folder), key, uid, _text(folder))
        what = (json.dumps(files), json.dumps(withheld), json.dumps(traits), are_notes, *map(json.dumps, sitting))
        self._run("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*where, *what))

    def _join_notes(self) -> None:
        """Notes under a key of their own go with the one study that has their UID."""
        notes = "SELECT study, uid FROM parts WHERE uid != '' GROUP BY study HAVING MIN(are_notes)"
        scanned = "SELECT DISTINCT study, key FROM parts WHERE uid = ? AND NOT are_notes LIMIT 2"
        for study, uid in self._run(notes).fetchall():
            if len(owners := self._run(scanned, (uid,)).fetchall()) == 1:
                self._run("UPDATE parts SET study = ?, key = ? WHERE study = ?", (*owners[0], study))

    def _part_patients(self) -> None:
        self._part_by("traits", "SELECT study FROM parts GROUP BY study HAVING COUNT(DISTINCT traits) > 1")
        two_sittings = """
            SELECT DISTINCT study FROM parts GROUP BY study, step
            HAVING COUNT(DISTINCT reference) > 1 AND COUNT(DISTINCT folder) > 1
        """
        self._part_by("json_array(json(reference))", two_sittings)

    def _part_by(self, column: str, studies: str) -> None:
        """Part each study that the query `studies` finds, by the traits in `column`."""
        for (study,) in self._run(studies).fetchall():
            key, uid, _ = json.loads(study)
            parts = self._run(f"SELECT rowid, {column}, folder FROM parts WHERE study = ?", (study,)).fetchall()
            folders = [Source(*json.loads(folder)) for _, _, folder in parts]
            labels = patients_of([json.loads(traits) for _, traits, _ in parts], list(map(str, folders)))
            for (rowid, _, _), folder, label in zip(parts, folders, labels, strict=True):
                own = digest(key, label) if label else key
                self._run(
                    "UPDATE parts SET study = ?, key = ? WHERE rowid = ?", (_study_name(own, uid, folder), own, rowid)
                )

    def _owners(self, folder: Source, uid: str) -> list[tuple[str, str]]:
        """The key and UID of each study that a damaged file could belong to. What it keeps of its UID may be cut."""
        beside = self._run("SELECT DISTINCT key, uid FROM parts WHERE folder = ?", (_text(folder),))
        if owners := [(key, whole) for key, whole in beside if whole.startswith(uid)]:
            return owners
        elsewhere = self._run(
            "SELECT DISTINCT key, uid FROM parts WHERE uid = ? AND key != '' LIMIT 2", (uid,)
        ).fetchall()
        return elsewhere if uid and len(elsewhere) == 1 else [("", uid)]

    def _place_damaged(self) -> None:
        """A damaged file goes with every study that it could belong to, so that none is scored short."""
        for (text,) in self._run("SELECT file FROM damaged"):
            file = json.loads(text)
            owners = self._owners(_source(file).folder, file["study_uid"])
            self._run("INSERT INTO placed VALUES (?, ?)", (text, json.dumps(owners)))
        for text, owners_text in self._run("SELECT file, owners FROM placed ORDER BY file"):
            file = json.loads(text)
            source = _source(file)
            for key, uid in json.loads(owners_text):
                withheld = file["refusal"] if file["withheld"] else ""
                self._add_part(key, uid, source.folder, [(source.path, source.member)], withheld)

    def _gather(self, study: str) -> None:
        key, uid, by_folder = json.loads(study)
        parts = self._run("SELECT files, withheld FROM parts WHERE study = ? ORDER BY rowid", (study,)).fetchall()
        files = [Source(*file) for file in sorted(file for part, _ in parts for file in json.loads(part))]
        withheld = next(filter(None, (json.loads(cause) for _, cause in parts)), "")
        folder = folder_of(without_copies(files))
        part = ":".join(filter(None, (folder.member if by_folder else "", key or uid)))
        name, *other_ids = ids_of_dicom(folder, uid, part, self._root)
        files_stamp = stamp_files(dict.fromkeys(file.path for file in files))
        found = Study(
            name,
            folder.path,
            files_stamp,
            tuple(files),
            study_uid=uid,
            part=part,
            refusal=withheld,
            withheld=bool(withheld),
        )
        self.add_study(found, other_ids)

    def _settle_ids(self) -> None:
        shared = "SELECT id FROM found GROUP BY id HAVING COUNT(*) > 1"
        move_on = f"""
            UPDATE found SET id = json_extract(other_ids, '$[0]'), other_ids = json_remove(other_ids, '$[0]')
            WHERE id IN ({shared}) AND other_ids != '[]'
        """
        while self._run(move_on).rowcount:
            pass

    def _add_empty(self, folder: Source, empty: list[File]) -> None:
        """Empty files with no study among them are a copy that failed, unless they are one marker, such as `DONE`."""
        files = list(map(_source, empty))
        is_marker = len(empty) == 1 and not empty[0]["refusal"]
        if is_marker or self._run("SELECT 1 FROM parts WHERE folder = ?", (_text(folder),)).fetchone():
            self.passed_over[EMPTY_FILES] += len(files)
            return
        name, part = id_of(folder, self._root), f"{folder.member}:empty"
        names = (name, *last_resorts(name, folder, part, self._root))
        free = next(name for name in names if not self._run("SELECT 1 FROM found WHERE id = ?", (name,)).fetchone())
        what = f"the file {min(files).name} is" if len(files) == 1 else f"{len(files)} of its files are"
        files_stamp = stamp_files(sorted({file.path for file in files}))
        refusal = f"{what} empty, and it holds no DICOM image. Copy the scan again."
        self.add_study(Study(free, folder.path, files_stamp, part=part, refusal=refusal))


def _stamp_of_entry(scan: Path) -> str:
    try:
        source = source_at(scan)
    except RefusedError:  # Reading it will say why.
        return stamp_files([str(scan)])
    return stamp(scan.parent if scan.name.upper() == "DICOMDIR" and not source.member else Path(source.path))


def find_studies(root: Path, settings: Settings, journal: Journal, pool: Pool, progress: Progress) -> Inventory:
    """`root` is a folder or a manifest. The journal remembers the headers of files that have not changed."""
    found = Inventory(root)
    if not root.is_dir():
        for entry in read_manifest(root):
            found.add_study(
                Study(entry.id, str(entry.scan), _stamp_of_entry(entry.scan), series=entry.series, part=entry.id)
            )
        return found

    def unread() -> Iterator[Files]:
        for files in discovery.files_under(root, settings.out, settings.pipeline):
            if not isinstance(files, Files):
                found.add_listing(files)
            elif (listing := journal.listing(files.key)) is not None:
                found.add_listing(listing)
            else:
                yield files

    for files, listing in progress(pool.run(discovery.list_files, unread()), "Reading headers", None):
        if isinstance(listing, LostError):
            listing = discovery.unlisted(files, str(listing))
        if not discovery.is_withheld(listing):
            journal.keep_listing(files.key, listing)
        found.add_listing(listing)
    found.finish()
    return found
