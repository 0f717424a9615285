"""One run's work on the studies that it has found: what is still to do, and the rows that come of it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import gpucad
from gpucad.batch.corrections import Corrections
from gpucad.batch.discovery import Study
from gpucad.batch.inventory import Inventory, Progress
from gpucad.batch.isolation import LostError
from gpucad.batch.jobs import Job, Settings, identity_among, load_model, run_job, try_correction
from gpucad.batch.journal import Journal
from gpucad.batch.pipelines import pipeline_named
from gpucad.batch.pools import Pool
from gpucad.batch.records import Correction, Record, flagged, not_applied
from gpucad.batch.roster import Roster
from gpucad.calcium.scoring import Rule
from gpucad.flag import Flag
from gpucad.io.fingerprint import digest
from gpucad.io.ownership import is_intact

T = TypeVar("T")
TRY_AGAIN = "Run the same command to try it again."
NOT_FOUND = Flag("not_found", "The last run did not find this scan, so the row is from an earlier one.")
OUT_OF_DATE = Flag("out_of_date", f"The last run ended before it had brought this row up to date. {TRY_AGAIN}")
WITHHELD = not_applied("it was saved with another threshold or least area.")


def _as_record(job: Job, outcome: Record | LostError) -> Record:
    return {"row": job.row("failed", f"{outcome}. {TRY_AGAIN}")} if isinstance(outcome, LostError) else outcome


class Work:
    def __init__(
        self, root: Path, settings: Settings, journal: Journal, pool: Pool, found: Inventory, progress: Progress
    ) -> None:
        self._settings, self._journal, self._pool, self._progress = settings, journal, pool, progress
        models = pipeline_named(settings.pipeline).other_models(), load_model(settings).sha256
        self._made_with = gpucad.__version__, models, settings.options, sorted(settings.outputs or ())
        self.roster = Roster(root, settings.out, found, journal, self._identities_among)
        self.corrections = Corrections(journal, self.roster, settings.options.get("rule", Rule()), self)
        self.done: set[str] = set()
        self._waiting: set[str] = set()
        self._corrected: set[str] = set()

    def _run(self, function: Callable[[T], Any], items: Iterable[T], label: str, count: int) -> Iterable[tuple[T, Any]]:
        return self._progress(self._pool.run(function, items), label, count) if count else ()

    def _job(self, name: str, *corrections: Correction) -> Job:
        return Job(self.roster.study(name), self._settings, corrections)

    def _key(self, study: Study) -> str:
        return digest(study.path, study.part, study.stamp, study.series or self._settings.series, self._made_with)

    def _current(self, name: str) -> Record | None:
        """A row's record, if it was made from the files and settings of this run, and did not fail."""
        record = self._journal.record(name, self._key(self.roster.study(name)))
        return record if record and record["row"]["status"] != "failed" else None

    # Looking at scans without changing anything

    def _identities_among(self, studies: list[tuple[Study, set[str]]]) -> Iterator[tuple[Study, str]]:
        asked = ((Job(study, self._settings), identities) for study, identities in studies)
        answers = self._run(identity_among, asked, "Matching", len(studies))
        return ((job.study, found) for (job, identities), found in answers if found in identities)

    def search(self, identities: Collection[str]) -> dict[str, str]:
        known = {name: self.roster.identity(name) for name in self.roster.present if self._current(name)}
        found = {identity: name for name, identity in known.items() if identity in identities}
        if unknown := set(identities) - found.keys():
            studies = [(self.roster.study(name), unknown) for name in self.roster.present if name not in known]
            found |= {identity: study.id for study, identity in self._identities_among(studies)}
        return found

    def trials(self, pairs: list[tuple[str, Correction]]) -> list[Record]:
        jobs = [self._job(name, correction) for name, correction in pairs]
        outcomes = self._run(try_correction, jobs, "Checking marks", len(jobs))
        records = {id(job): _as_record(job, outcome) for job, outcome in outcomes}
        return [records[id(job)] for job in jobs]

    # Scoring

    def _has_its_correction(self, name: str, record: Record) -> bool:
        correction = self.corrections.of(name)
        return record.get("correction") == (correction and correction.digest)

    def _is_done(self, name: str) -> bool:
        if not (record := self._current(name)) or not self._has_its_correction(name, record):
            return False
        outputs = record["row"].get("outputs")
        return not outputs or is_intact(self._settings.out / outputs, record["ledger"])

    def _own(self, name: str) -> tuple[Correction, ...]:
        correction = self.corrections.of(name)
        return (correction,) if correction else ()

    def _score(self, corrections: Mapping[str, tuple[Correction, ...]], label: str) -> None:
        def job(name: str) -> Job:
            self._journal.unsettle(name)
            return self._job(name, *corrections[name])

        self._waiting = set(corrections)
        self._corrected |= {name for name in corrections if corrections[name]}
        for done, outcome in self._run(run_job, map(job, corrections), label, len(corrections)):
            self.roster.keep(done.study, self._key(done.study), _as_record(done, outcome))
            self.done.add(done.study.id)
            self._waiting.discard(done.study.id)

    def _to_correct(self) -> dict[str, tuple[Correction, ...]]:
        """Rows that are up to date but for a correction, with those to try."""
        again = {}
        for name in (name for name in self.roster.present if name in self._corrected or self.corrections.of(name)):
            if (record := self._current(name)) and not self._has_its_correction(name, record):
                again[name] = self._own(name)
        return again | {name: each for name, each in self.corrections.of_their_studies().items() if self._current(name)}

    def score(self) -> None:
        """A scan's identity is known only once it is read, so one that has moved is corrected in a second pass."""
        self._score({name: self._own(name) for name in self.roster.present if not self._is_done(name)}, "Scans")
        self.corrections.bind_by_peaks()
        self._score(self._to_correct(), "Corrections")

    def records(self) -> Iterator[Record]:
        """A record for every row: those that were found, and then the others."""
        behind = self._waiting | self._to_correct().keys()
        for name in self.roster.present:
            if not (record := self._journal.record(name)):
                yield {"row": self._job(name).row("failed", f"the run ended before this scan. {TRY_AGAIN}")}
            elif name in behind:
                yield flagged(record, OUT_OF_DATE)
            else:
                yield flagged(record, WITHHELD) if self.corrections.is_withheld(name) else record
        for record in filter(None, map(self._journal.record, self.roster.absent)):
            yield flagged(record, NOT_FOUND)
