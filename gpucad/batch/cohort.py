"""A batch's outputs, written afresh from its journal: results.csv, cohort.h5, summary.json and report.html."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import gpucad
from gpucad.batch.jobs import COMMON, TRAILING
from gpucad.batch.pipelines import pipeline_named
from gpucad.batch.records import SCORED, Record
from gpucad.io.output import Content, OutputFolder, csv_text, json_text, staged
from gpucad.io.ownership import Kind
from gpucad.report.pages import render
from gpucad.text import printable

FORMAT_VERSION = 1
CHUNK = 100
STATUSES = (*SCORED, "refused", "failed")
NEED_OF_A_LOOK = ("review", "failed", "refused", "ok")
FILES = ("results.csv", "cohort.h5", "summary.json", "report.html")
TEXT = (*COMMON, *TRAILING, "cac_drs", "corrected", "provenance", "label", "artery", "kind", "shape")


def _columns(pipeline: str) -> tuple[str, ...]:
    return (*COMMON, *pipeline_named(pipeline).columns, *TRAILING)


def _append(group: h5py.Group, name: str, values: np.ndarray) -> None:
    if name not in group:
        shape = values.shape[1:]
        group.create_dataset(
            name, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=(128, *shape), track_times=False
        )
    dataset = group[name]
    dataset.resize(len(dataset) + len(values), axis=0)
    if len(values):
        dataset[-len(values) :] = values


def _append_table(group: h5py.Group, columns: Iterable[str], rows: list[dict[str, Any]]) -> None:
    for name in columns:
        cells = [row.get(name) for row in rows]
        _append(
            group,
            name,
            np.array([printable(cell or "") for cell in cells], h5py.string_dtype())
            if name in TEXT
            else np.array(cells, np.float64),
        )


def _append_features(file: h5py.File, records: list[Record], first: int) -> None:
    """A row for each lesion, from row `first`. Releases differ in their features, so each has its column by name."""
    tables = [record.get("features") or {"names": ()} for record in records]  # A phantom scored from marks has none.
    names = list(dict.fromkeys(chain(file.attrs.get("feature_names", ()), *(table["names"] for table in tables))))
    if not names:
        return
    column, blocks = {name: i for i, name in enumerate(names)}, []
    for record, table in zip(records, tables, strict=True):
        blocks.append(np.full((len(record.get("lesions", ())), len(names)), np.nan, np.float32))
        if table["names"] and len(blocks[-1]):
            blocks[-1][:, [column[name] for name in table["names"]]] = table["values"]
    if "features" not in file:
        layout = {"maxshape": (None, None), "chunks": (128, len(names)), "fillvalue": np.nan, "track_times": False}
        file.create_dataset("features", (0, 0), np.float32, **layout)
    file.attrs["feature_names"], rows = names, np.vstack(blocks)
    file["features"].resize((first + len(rows), len(names)))
    file["features"][first:] = rows


def _write_store(path: Path, pipeline: str, records: Iterable[Record]) -> list[dict[str, Any]]:
    """Write cohort.h5 a few scans at a time. Returns the rows."""
    rows: list[dict[str, Any]] = []
    stream = iter(records)
    # Through a Python file, a full disk is an ordinary OSError.
    with open(path, "w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        file.attrs.update(kind="cohort", format_version=FORMAT_VERSION, pipeline=pipeline, version=gpucad.__version__)
        scans, lesions = file.create_group("scores"), file.create_group("lesions")
        while chunk := list(islice(stream, CHUNK)):
            _append_table(scans, _columns(pipeline), [record["row"] for record in chunk])
            _append_table(
                file, ("provenance",), [{"provenance": json.dumps(record.get("provenance"))} for record in chunk]
            )
            every = [(len(rows) + i, lesion) for i, record in enumerate(chunk) for lesion in record.get("lesions", ())]
            _append_table(lesions, pipeline_named(pipeline).lesion_columns, [lesion for _, lesion in every])
            _append(lesions, "scan", np.array([scan for scan, _ in every], np.int64))
            _append(
                lesions, "point_mm", np.reshape([lesion["point_mm"] for _, lesion in every], (-1, 3)).astype(np.float64)
            )
            _append_features(file, chunk, len(lesions["scan"]) - len(every))
            rows += [record["row"] | {"has_report": record.get("has_report")} for record in chunk]
    return rows


def _cause(reason: str) -> str:
    """A reason without its particulars, so that like ones are counted together."""
    general = re.sub(r"the (file|archive) .*? is ", r"the \1 is ", reason)
    return re.sub(r"-?\d[\d.,]*", "N", re.split(r": | \(|\. |\.$", general)[0])


def _summary(pipeline: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    headline = pipeline_named(pipeline).headline
    column, bands = headline.column, headline.bands
    values = [row.get(column) or 0 for row in rows if row["status"] in SCORED]
    in_band = Counter(bisect_left(list(bands.values()), round(value, 6)) for value in values)
    statuses = Counter(row["status"] for row in rows)
    return {
        "format_version": FORMAT_VERSION,
        "pipeline": pipeline,
        "scans": len(rows),
        "status": {status: statuses[status] for status in STATUSES},
        "distribution": {name: in_band[i] for i, name in enumerate(bands)},
        "quartiles": np.percentile(values, [25, 50, 75]).tolist() if values else None,
        "causes": dict(Counter(_cause(row["reason"]) for row in rows if row["status"] not in SCORED).most_common()),
        "flags": dict(
            Counter(code for row in rows for code in (row.get("flags") or "").split(";") if code).most_common()
        ),
    }


def _page(pipeline: str, rows: list[dict[str, Any]], summary: dict[str, Any]) -> str:
    headline = pipeline_named(pipeline).headline
    column = headline.column
    rows = sorted(rows, key=lambda row: (NEED_OF_A_LOOK.index(row["status"]), -(row.get(column) or 0)))
    listed = [
        [
            row["id"],
            row["status"],
            row.get(column),
            row["reason"] or (row.get("flags") or "").replace("_", " ").replace(";", ", "),
            row["has_report"] and f"{row['outputs']}/report.html",
        ]
        for row in rows
    ]
    return render("cohort.html", summary=summary, measure=headline.title, rows=listed)


def write_cohort(out: Path, pipeline: str, records: Iterable[Record], **remarks: Any) -> dict[str, Any]:
    """`remarks` are further keys of the summary, which is returned."""
    with staged(out / "cohort.h5") as store:
        rows = _write_store(store, pipeline, records)
        columns, summary = _columns(pipeline), _summary(pipeline, rows) | remarks
        table = csv_text(columns, ([row.get(name) for name in columns] for row in rows))
        contents: tuple[Content, ...] = (table, store, json_text(summary), _page(pipeline, rows, summary))
        OutputFolder(out, Kind.cohort).write(dict(zip(FILES, contents, strict=True)), durable=True)
    return summary
