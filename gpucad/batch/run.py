"""Running a batch: find the scans, do what is not yet done, and write the cohort's files."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gpucad
from gpucad.batch.cohort import write_cohort
from gpucad.batch.inventory import Progress, find_studies
from gpucad.batch.isolation import LostError
from gpucad.batch.jobs import Job, Settings, load_model, run_job
from gpucad.batch.journal import Journal, open_journal
from gpucad.batch.pipelines import pipeline_named
from gpucad.batch.pools import cluster_pool, local_pool
from gpucad.calcium.lesions.from_marks import label_of
from gpucad.errors import RefusedError
from gpucad.io.fingerprint import digest
from gpucad.io.marks import Mark, read_marks


def _corrections(paths: Sequence[Path]) -> dict[str, list[Mark]]:
    """Marks by scan. Where several files name a scan, the last counts."""
    corrections: dict[str, list[Mark]] = {}
    for path in paths:
        by_scan = defaultdict(list)
        for mark in read_marks(path):
            if not mark.scan:
                raise RefusedError(f"{mark.origin}: it names no scan. Add a scan column with the ids of results.csv.")
            label_of(mark.label, mark.origin)
            by_scan[mark.scan].append(mark)
        corrections |= by_scan
    return corrections


def _keep(corrections: dict[str, list[Mark]], ids: list[str], journal: Journal) -> None:
    known = {name.casefold(): name for name in ids} | {name: name for name in ids}
    for name, marks in corrections.items():
        if name not in known and name.casefold() not in known:
            raise RefusedError(f"{marks[0].origin}: the cohort has no scan {name!r}. Use an id from results.csv.")
    for name, marks in corrections.items():
        journal.keep_marks(known.get(name) or known[name.casefold()], marks)


def run_batch(
    root: Path,
    settings: Settings,
    *,
    marks: Sequence[Path] = (),
    forget_marks: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout_s: float = 600,
    progress: Progress = lambda steps, *_: steps,
) -> dict[str, Any]:
    """Returns the cohort's summary, with `done_now`, the number of scans that this run worked on.

    Paths are absolute.
    """
    if not root.exists():
        raise RefusedError(f"{root}: there is no such folder or manifest. Check the path.")
    model, corrections = load_model(settings), _corrections(marks)
    made_with = (
        gpucad.__version__,
        pipeline_named(settings.pipeline).other_models(),
        model.sha256,
        settings.options,
        sorted(settings.outputs),
    )

    with (
        open_journal(settings.out, settings.pipeline) as journal,
        cluster_pool(scheduler, timeout_s) if scheduler else local_pool(workers, timeout_s) as pool,
        closing(find_studies(root, settings, journal, pool, progress)) as found,
    ):
        for partial in settings.out.glob(".*.partial"):
            partial.unlink()
        ids = sorted(found.ids()) if root.is_dir() else found.ids()
        if not ids:
            raise RefusedError(
                f"{root}: it holds no scan. Give a folder of DICOM, NIfTI, NRRD or MetaImage files, or a manifest."
            )
        if forget_marks:
            journal.forget_marks()
        _keep(corrections, ids, journal)

        def job(name: str) -> Job:
            study, mine = found.study(name), journal.marks(name)
            said = [(mark.point_mm, mark.label) for mark in mine or ()]
            return Job(
                study, settings, mine, digest(study.path, study.stamp, study.series or settings.series, said, made_with)
            )

        def is_done(name: str) -> bool:
            row = (journal.record(name, job(name).key) or {"row": {"status": "failed"}})["row"]
            return row["status"] != "failed" and (not row.get("outputs") or (settings.out / row["outputs"]).is_dir())

        to_do = [name for name in ids if not is_done(name)]
        for done, record in progress(pool.run(run_job, map(job, to_do)), "Scans", len(to_do)):
            if isinstance(record, LostError):
                record = {"row": done.row("failed", f"{record}. Run the same command to try it again.")}
            journal.keep_record(done.study.id, done.key, record)
        return write_cohort(settings.out, settings.pipeline, filter(None, map(journal.record, ids))) | {
            "done_now": len(to_do)
        }
