"""The steps from each version of the journal to the next. They run inside one transaction."""

import json
import sqlite3
from pathlib import Path

from gpucad.batch.jobs import outputs_folder
from gpucad.batch.records import Record, peaks_of

_OUTPUT_OF_FILE = {
    "result.json": "json",
    "result.previous.json": "json",
    "labels.nii.gz": "mask",
    "mask.nii.gz": "mask",
    "sr.dcm": "dicom",
    "sections.csv": "sections",
    "surface.stl": "surface",
    "centrelines.vtp": "centrelines",
}


def _record(database: sqlite3.Connection, name: str) -> Record:
    stored = database.execute("SELECT record FROM results WHERE id = ?", (name,)).fetchone()
    return json.loads(stored[0]) if stored else {"row": {}}


def _add_places_and_outputs(database: sqlite3.Connection, folder: Path) -> None:
    run = database.execute
    run("ALTER TABLE results ADD COLUMN place TEXT")
    run("CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)")
    outputs, has_report = set(), []
    for (name,) in run("SELECT id FROM results").fetchall():
        record = _record(database, name)
        row = record["row"]
        place = {"root": "", "found_id": name, "path": row["path"], "part": "", "identity": ""}
        place["study_uid"] = row.get("study_uid") or ""
        run("UPDATE results SET place = ? WHERE id = ?", (json.dumps(place), name))
        # A run without --outputs left earlier files where they were, so the folder says more than the row.
        own = folder / outputs_folder(name)
        outputs |= {each for file, each in _OUTPUT_OF_FILE.items() if (own / file).exists()}
        if row["status"] == "ok" and row.get("corrected") != "yes":  # Others get a report unasked.
            has_report.append((own / "report.html").exists())
    if has_report and all(has_report):
        outputs.add("report")
    run("INSERT INTO settings VALUES ('outputs', ?)", (json.dumps(sorted(outputs)),))


def _marks_to_corrections(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE corrections (correction TEXT)")
    for name, text in database.execute("SELECT id, marks FROM marks").fetchall():
        marks, record = json.loads(text), _record(database, name)
        row, first = record["row"], marks[0]
        correction = {
            "marks": {"marks": marks, "origin": first["origin"], "name": first["scan"], "identity": "", "rule": None},
            "id": name,
            "study_uid": row.get("study_uid") or "",
            "series_uid": row.get("series_uid") or "",
            "peaks": peaks_of(record) if row.get("corrected") == "yes" else [],
            "study_key": "",
            "is_pruned": False,
            "is_replaced": False,
        }
        database.execute("INSERT INTO corrections VALUES (?)", (json.dumps(correction),))
    database.execute("DROP TABLE marks")


def _from_version_1(database: sqlite3.Connection, folder: Path) -> None:
    """Version 1 knew a scan by its id alone, and did not record its root or the outputs that were asked for."""
    _add_places_and_outputs(database, folder)
    _marks_to_corrections(database)


UPGRADES = (_from_version_1,)
