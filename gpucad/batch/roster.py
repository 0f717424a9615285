"""Which row each study of this run is, and which rows it has not found.

A row outlives its scan's absence. It goes only when its scan turns up under another id, or when the user prunes it.
"""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from gpucad.batch.discovery import Study
from gpucad.batch.inventory import Inventory
from gpucad.batch.jobs import outputs_folder
from gpucad.batch.journal import Journal
from gpucad.batch.records import SCORED, Place, Record, has_most_of, peaks_of
from gpucad.errors import WriteError
from gpucad.io.output import OutputFolder
from gpucad.io.ownership import Kind
from gpucad.text import printable

Identify = Callable[[list[tuple[Study, set[str]]]], Iterable[tuple[Study, str]]]
"""Of some studies, each with the identities to look for, those that hold one, with that identity."""
Sign = tuple[str, object]


def _is_gone(path: str) -> bool:
    """Nothing is there but perhaps an empty mount point. A path into an archive, or a withheld one, is not gone."""
    try:
        with os.scandir(path) as entries:
            return not any(entries)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _is_a_copy(study: Study, place: Place) -> bool:
    """Judged by one file, for a row that has no identity."""
    file = study.sources[0].path if study.sources else study.path
    old = place.path + file.removeprefix(study.path)
    with suppress(OSError):
        return os.path.samefile(file, old) or filecmp.cmp(file, old, shallow=False)
    return False


def _is_plainly(study: Study, place: Place) -> bool:
    """Whether a study is a row's scan, as far as can be told without reading it."""
    if place.path in (study.path, printable(study.path)):
        return True
    if place.identity:
        return False
    if _is_gone(place.path):
        return not place.study_uid or study.study_uid in ("", place.study_uid)
    return _is_a_copy(study, place)


def _signs(place: Place, record: Record | None) -> list[Sign]:
    """What a scan keeps when its id changes, the surest first. `record` stands in where a row has no identity."""
    signs: list[Sign] = [("identity", place.identity)]
    if record:
        signs += [("series", record["row"].get("series_uid")), *(("peak", peak) for peak in peaks_of(record))]
    return [sign for sign in (*signs, ("path", (place.path, place.part)), ("study", place.study_uid)) if sign[1]]


def _has_moved(old: Place, new: Place, sign: Sign) -> bool:
    """A copy under another root is not a move. Patients may share a study UID, so that counts only on the spot."""
    is_on_the_spot = Path(old.path).is_relative_to(new.path) or Path(new.path).is_relative_to(old.path)
    if sign[0] == "study":
        return is_on_the_spot and old.part in ("", new.part)
    return is_on_the_spot or old.root == new.root or _is_gone(old.path)


class Roster:
    def __init__(self, root: Path, out: Path, found: Inventory, journal: Journal, identify: Identify) -> None:
        self._root, self._out, self._found, self._journal = root, out, found, journal
        self.places = journal.places()
        """By id, for every row that has a record."""
        self.present: dict[str, str] = {}
        """By id, the id under the root of each study that this run found, in the order of their rows."""
        self._seat(sorted(found.ids()) if root.is_dir() else found.ids(), identify)
        self._absent_by_sign: dict[Sign, list[str]] = defaultdict(list)
        for name in self.absent:
            self._watch_for(name)

    @property
    def absent(self) -> list[str]:
        return [name for name in self.places if name not in self.present]

    def study(self, name: str) -> Study:
        return replace(self._found.study(self.present[name]), id=name)

    def identity(self, name: str) -> str:
        return self.places[name].identity if name in self.places else ""

    def _status(self, name: str) -> str:
        record = self._journal.record(name)
        assert record
        return str(record["row"]["status"])

    # Giving each study its row

    def _seat(self, found_ids: list[str], identify: Identify) -> None:
        rows = {place.found_id: name for name, place in self.places.items() if place.root == str(self._root)}
        rows |= self._moved_here([name for name in found_ids if name not in rows], identify)
        taken = {*self.places, *found_ids}
        for found_id in found_ids:
            name = rows.get(found_id) or (self._unused(found_id, taken) if found_id in self.places else found_id)
            if not self._is_listed_but_gone(name, found_id):
                self.present[name] = found_id

    def _moved_here(self, found_ids: list[str], identify: Identify) -> dict[str, str]:
        """By found id, the row of another root that had the same scan under that id: the root has moved."""
        elsewhere = defaultdict(list)
        for name, place in self.places.items():
            if place.root != str(self._root):
                elsewhere[place.found_id].append(name)
        rows, to_read = {}, []
        for study in (self._found.study(name) for name in found_ids if name in elsewhere):
            if same := [name for name in elsewhere[study.id] if _is_plainly(study, self.places[name])]:
                rows[study.id] = same[0]
            elif identities := {self.identity(name) for name in elsewhere[study.id]} - {""}:
                to_read.append((study, identities))
        for study, identity in identify(to_read):
            rows[study.id] = next(name for name in elsewhere[study.id] if self.identity(name) == identity)
        return rows

    def _unused(self, found_id: str, taken: set[str]) -> str:
        under_root = f"{printable(self._root.name)}/{found_id}"
        names = (f"{under_root}#{number}" if number > 1 else under_root for number in count(1))
        name = next(name for name in names if name not in taken)
        taken.add(name)
        return name

    def _is_listed_but_gone(self, name: str, found_id: str) -> bool:
        """A manifest, or a link, goes on naming a scan whose disk is unmounted."""
        if name not in self.places:
            return False
        study = self._found.study(found_id)
        return study.path == self.places[name].path and _is_gone(study.path) and self._status(name) in SCORED

    # Following a scan to a new row

    def _watch_for(self, name: str) -> None:
        place = self.places[name]
        if place.root == str(self._root) and not place.identity and self._status(name) == "failed":
            self._drop(name)  # It never held anything, as for a folder that could not be listed.
            return
        for sign in _signs(place, None if place.identity else self._journal.record(name)):
            self._absent_by_sign[sign].append(name)

    def _earlier_row(self, new: Place, record: Record) -> str | None:
        for sign in _signs(new, record):
            for name in self._absent_by_sign.get(sign, ()):
                if name not in self.places or not _has_moved(self.places[name], new, sign):
                    continue
                if sign[0] == "study" and record["row"]["status"] not in SCORED and self._status(name) in SCORED:
                    continue  # Such as its scout, left behind.
                if sign[0] != "peak" or has_most_of(peaks_of(self._journal.record(name) or {}), record):
                    return name
        return None

    # Changing rows

    def keep(self, study: Study, key: str, record: Record) -> None:
        """Store a result. If its scan is that of a row that was not found, it takes that row's place."""
        row, before = record["row"], self.identity(study.id)
        identity = record.get("identity") or (before if row["status"] == "failed" else "")
        place = Place(str(self._root), self.present[study.id], study.path, study.part, row["study_uid"] or "", identity)
        is_new_here = study.id not in self.places or identity != before
        with self._journal.together():
            self._journal.keep_record(study.id, key, record, place)
            if is_new_here and (earlier := self._earlier_row(place, record)):
                self._drop(earlier)
        self.places[study.id] = place
        if row["status"] not in SCORED and (folder := self._out / outputs_folder(study.id)).is_dir():
            with suppress(WriteError):  # The row says that it has no outputs, and the other scans must go on.
                OutputFolder(folder, Kind.result).set_aside()

    def _drop(self, name: str) -> None:
        if (folder := self._out / outputs_folder(name)).is_dir():
            OutputFolder(folder, Kind.result).discard()
        self._journal.drop(name)
        del self.places[name]

    def prune(self) -> int:
        """Rows under a folder that could not be searched are not known to be absent, and stay."""
        unsearched = [self.places[name].path for name in self.present if self.study(name).withheld]
        absent = [name for name in self.absent if not any(map(Path(self.places[name].path).is_relative_to, unsearched))]
        for name in absent:
            self._drop(name)
        return len(absent)
