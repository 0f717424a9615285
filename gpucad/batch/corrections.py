"""A cohort's corrections. Each belongs to a scan's content, wherever that lies and whatever its id."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from gpucad.batch.journal import Journal
from gpucad.batch.records import SCORED, Correction, Record, has_most_of, peaks_of
from gpucad.batch.roster import Roster
from gpucad.calcium.lesions.fit import check_rule, is_under
from gpucad.calcium.lesions.from_marks import label_of
from gpucad.calcium.scoring import Rule
from gpucad.errors import RefusedError
from gpucad.io.mark_choice import spelling
from gpucad.io.marks import MarkSet, read_mark_sets

ANY_ROW = ""
"""In place of the id of a correction whose own row has lost its scan."""


class Probes(Protocol):
    """Work on scans that writes nothing."""

    def trials(self, pairs: list[tuple[str, Correction]]) -> list[Record]:
        """For each id and correction, the record that it would give."""

    def search(self, identities: Collection[str]) -> dict[str, str]:
        """By identity, the id of a study that holds it."""


def read_given(paths: Sequence[Path], rule: Rule) -> list[MarkSet]:
    """The sets in the files of `--marks`, checked as far as they can be without their scans."""
    sets = [each for path in paths for each in read_mark_sets(path)]
    for given in sets:
        if not given.name and not given.identity:
            raise RefusedError(f"{given.origin}: it names no scan. Add a scan column with the ids of results.csv.")
        check_rule(given, rule)
        for mark in given.marks:
            label_of(mark.label, mark.origin)
    return sets


class Corrections:
    def __init__(self, journal: Journal, roster: Roster, rule: Rule, probes: Probes) -> None:
        self._journal, self._roster, self._rule, self._probes = journal, roster, rule, probes
        self._tried_on: dict[str, str] = {}
        """By id, the identity of a correction of this run, which may be another series' than the row last held."""
        self._set(journal.corrections())

    def _set(self, corrections: list[Correction]) -> None:
        """They are in the order in which they were given."""
        self._all = corrections
        self._by_identity: dict[str, list[Correction]] = defaultdict(list)
        for each in corrections:
            if not each.is_replaced:
                self._by_identity[each.marks.identity].append(each)
        self._unbound = self._by_identity.pop("", [])

    def _save(self, corrections: list[Correction]) -> None:
        self._journal.keep_corrections(corrections)
        self._set(corrections)

    # Finding a scan's correction

    def _held_by(self, name: str) -> str:
        return self._tried_on.get(name) or self._roster.identity(name)

    def _is_at_home(self, correction: Correction) -> bool:
        return correction.id in self._roster.present and self._held_by(correction.id) == correction.marks.identity

    def _stored_for(self, name: str) -> Correction | None:
        """Rows of one scan keep their own, as for two readers. One whose row has lost the scan goes where that is."""
        alike = self._by_identity.get(self._held_by(name), [])
        mine = [each for each in alike if each.id == name] or [each for each in alike if not self._is_at_home(each)]
        return mine[-1] if mine else None

    def of(self, name: str) -> Correction | None:
        """The one to apply to a row's scan, as far as that is known."""
        found = self._stored_for(name)
        return found if found and is_under(found.marks, self._rule) else None

    def is_withheld(self, name: str) -> bool:
        """Whether the row's scan has one that was saved under another rule."""
        return bool(self._stored_for(name)) and not self.of(name)

    def _idle(self) -> list[Correction]:
        in_use = set(map(self._held_by, self._roster.present))
        return [each for identity, alike in self._by_identity.items() if identity not in in_use for each in alike]

    def of_their_studies(self) -> dict[str, tuple[Correction, ...]]:
        """By id, corrections that no row holds, and that may be for another series of that row's study."""
        by_study = defaultdict(list)
        for each in self._idle():
            if each.study_uid and is_under(each.marks, self._rule):
                by_study[each.study_uid].append(each)
        found = {}
        for name, place in self._roster.places.items():
            if place.study_uid in by_study and name in self._roster.present and not self._stored_for(name):
                key, sought = self._study_key(name), (self._journal.record(name) or {}).get("sought", ())
                alike = (each for each in by_study[place.study_uid] if not key or each.study_key in ("", key))
                found[name] = tuple(each for each in alike if each.marks.identity not in sought)
        return {name: untried for name, untried in found.items() if untried}

    def _study_key(self, name: str) -> str:
        """What parts patients who share a study UID. A manifest's rows have none."""
        study = self._roster.study(name)
        return study.part if study.study_uid else ""

    def without_a_scan(self) -> list[str]:
        """The ids under which they were made."""
        return sorted(each.id for each in (*self._unbound, *self._idle()) if not each.is_pruned)

    def prune(self) -> None:
        idle = {*self._unbound, *self._idle()}
        self._save([replace(each, is_pruned=True) if each in idle else each for each in self._all])

    # Taking new ones

    def _bound(self, correction: Correction, name: str, record: Record) -> Correction:
        row, marks = record["row"], replace(correction.marks, identity=record["identity"])
        return Correction(marks, name, row["study_uid"] or "", row["series_uid"] or "", self._study_key(name))

    def _rows_for(self, sets: list[MarkSet]) -> list[str]:
        """A name that the cohort has counts first, so that marks under the wrong name are refused, not moved."""
        present = self._roster.present
        by_name = {spelling(name): name for name in present} | {name: name for name in present}
        names = [by_name.get(given.name) or by_name.get(spelling(given.name)) for given in sets]
        sought = {given.identity for given, name in zip(sets, names, strict=True) if given.identity and not name}
        by_identity, rows = self._probes.search(sought) if sought else {}, []
        for given, name in zip(sets, names, strict=True):
            if not (row := name or by_identity.get(given.identity)):
                what = "no scan that these marks were saved from" if given.identity else f"no scan {given.name!r}"
                raise RefusedError(f"{given.origin}: there is {what}. Check the root, and the ids in results.csv.")
            rows.append(row)
        return rows

    def _tried(self, sets: list[MarkSet]) -> list[Correction]:
        pairs = []
        for given, name in zip(sets, self._rows_for(sets), strict=True):
            earlier = self._stored_for(name)
            pairs.append((name, Correction(given, name, series_uid=earlier.series_uid if earlier else "")))
        tried = []
        for (name, correction), record in zip(pairs, self._probes.trials(pairs), strict=True):
            if record["row"]["status"] not in SCORED:
                raise RefusedError(f"{name}: {record['row']['reason']} No correction has been changed.")
            tried.append(self._bound(correction, name, record))
        return tried

    def take(self, sets: list[MarkSet], *, forget: bool) -> None:
        """Try every set on its scan, and only then change anything. Of several for one scan, the last counts.

        A set that is already stored stays with the scan that it was first given for, so a command can be repeated.
        """
        earlier = [] if forget else self._all
        stored = defaultdict(list)
        for each in earlier:
            stored[each.marks.name, each.digest].append(each)

        def as_stored(given: MarkSet) -> Correction | None:
            alike = stored[given.name, Correction(given, "").digest]
            return next((each for each in alike if given.identity in ("", each.marks.identity)), None)

        repeated = list(map(as_stored, sets))
        new = self._tried([given for given, same in zip(sets, repeated, strict=True) if not same])
        self._tried_on = {each.id: each.marks.identity for each in new}
        each_new = iter(new)
        corrections = self._with(earlier, [same or next(each_new) for same in repeated])
        if corrections != self._all:
            self._save(corrections)

    def _with(self, earlier: list[Correction], given: list[Correction]) -> list[Correction]:
        """All of them in order, each once. A row keeps the last of its own, and a scan with no row the last of all."""
        again = set(given)
        in_order = [each for each in earlier if each not in again]
        in_order += [replace(each, is_replaced=False) for each in reversed(dict.fromkeys(reversed(given)))]
        later_rows: dict[str, set[str]] = defaultdict(set)
        for place, each in reversed(list(enumerate(in_order))):
            identity = each.marks.identity
            has_a_row = self._held_by(each.id) == identity
            later = later_rows[identity]
            if not identity:
                is_replaced = any(each.id in rows for rows in later_rows.values())
            else:
                is_replaced = each.id in later or ANY_ROW in later or (bool(later) and not has_a_row)
            if is_replaced:
                in_order[place] = replace(each, is_replaced=True)
            elif not each.is_replaced:
                later.add(each.id if has_a_row or not identity else ANY_ROW)
        return in_order

    # Those of version 1

    def bind_by_id(self) -> None:
        self._bind([(each.id, each) for each in self._unbound if each.id in self._roster.present])

    def bind_by_peaks(self) -> None:
        """For a scan that has another id by now: its row lists some of the same lesions."""
        owners, pairs = {peak: each for each in self._unbound for peak in each.peaks}, []
        for name in self._roster.present if owners else ():
            peaks = peaks_of(self._journal.record(name) or {})
            pairs += [(name, each) for each in {owners[peak] for peak in peaks if peak in owners}]
        self._bind(pairs)

    def _bind(self, pairs: list[tuple[str, Correction]]) -> None:
        """Give a correction with no identity that of the scan in which it gives the lesions that it gave before."""
        bound: dict[Correction, Correction] = {}
        for (name, each), record in zip(pairs, self._probes.trials(pairs), strict=True):
            if each not in bound and record["row"]["status"] in SCORED and has_most_of(each.peaks, record):
                bound[each] = self._bound(each, name, record)
                self._tried_on.setdefault(name, record["identity"])
        if bound:
            self._save([bound.get(each, each) for each in self._all])
