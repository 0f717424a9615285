"""Running a batch: find the scans, do what is not yet done, and write the cohort's files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpucad.batch import cohort
from gpucad.batch.corrections import read_given
from gpucad.batch.inventory import Inventory, Progress, find_studies
from gpucad.batch.jobs import Settings, load_model
from gpucad.batch.journal import open_journal
from gpucad.batch.pools import ClusterError, cluster_pool, local_pool
from gpucad.batch.records import SCORED, Record
from gpucad.batch.work import Work
from gpucad.calcium.scoring import Rule
from gpucad.errors import RefusedError
from gpucad.io.output import OutputFolder, remove_partial_files
from gpucad.io.ownership import Kind


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    """As in summary.json."""
    done_now: int
    not_scored: int
    """Of the scans that this run found."""
    pruned: int


def _write(work: Work, found: Inventory, settings: Settings, pruned: int = 0) -> Outcome:
    not_scored = 0

    def records() -> Iterator[Record]:
        nonlocal not_scored
        for record in work.records():
            not_scored += record["row"]["id"] in work.roster.present and record["row"]["status"] not in SCORED
            yield record

    summary = cohort.write_cohort(
        settings.out,
        settings.pipeline,
        records(),
        not_found=len(work.roster.absent),
        corrections_without_a_scan=work.corrections.without_a_scan(),
        passed_over=dict(found.passed_over.most_common()),
    )
    return Outcome(summary, len(work.done), not_scored, pruned)


def _no_scan(root: Path, found: Inventory) -> RefusedError:
    kinds = ", ".join(f"{kind}: {count}" for kind, count in found.passed_over.most_common())
    return RefusedError(
        f"{root}: it holds no scan{f' ({kinds})' if kinds else ''}. Check that its disk is mounted, and give a folder "
        "of DICOM, NIfTI, NRRD or MetaImage files, or a manifest."
    )


def run_batch(
    root: Path,
    settings: Settings,
    *,
    marks: Sequence[Path] = (),
    forget_marks: bool = False,
    prune: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout_s: float = 600,
    progress: Progress = lambda steps, *_: steps,
) -> Outcome:
    """Paths are absolute. All that can be refused is checked before any correction, result or setting changes."""
    if not root.exists():
        raise RefusedError(f"{root}: there is no such folder or manifest. Check the path.")
    load_model(settings)
    given = read_given(marks, settings.options.get("rule", Rule()))
    with open_journal(settings.out, settings.pipeline) as journal:
        OutputFolder(settings.out, Kind.cohort, [root]).check(cohort.FILES)
        remove_partial_files(settings.out, cohort.FILES)
        settings = replace(settings, outputs=journal.outputs() if settings.outputs is None else settings.outputs)
        with (
            cluster_pool(scheduler, timeout_s) if scheduler else local_pool(workers, timeout_s) as pool,
            closing(find_studies(root, settings, journal, pool, progress)) as found,
        ):
            work = Work(root, settings, journal, pool, found, progress)
            if not work.roster.present:
                if work.roster.absent:
                    _write(work, found, settings)
                raise _no_scan(root, found)
            work.corrections.take(given, forget=forget_marks)
            work.corrections.bind_by_id()
            journal.keep_outputs(settings.outputs or ())
            try:
                work.score()
            except (ClusterError, KeyboardInterrupt):
                _write(work, found, settings)
                raise
            if prune:
                work.corrections.prune()
            return _write(work, found, settings, work.roster.prune() if prune else 0)
