"""The vessel model card's figures of detection. Every tree is judged by a model that has not seen its patient."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpucad import RefusedError, analyze_vessels
from gpucad.backends import HOST
from gpucad.geometry import norm
from gpucad.io.marks import Mark, read_marks
from gpucad.io.meshes import read_mesh
from gpucad.vessels.findings.detect import judge
from gpucad.vessels.findings.finding import FUSIFORM, SACCULAR, SEVERE_PERCENT, Finding
from gpucad.vessels.model import VesselModel
from gpucad.vessels.training.cases import MATCH_MM, Case, extent_of
from gpucad.vessels.training.evaluation import compare, matched, summarise
from training.processes import in_processes
from training.trees import COARSE_MM, as_mask, shares
from training.vessel_cases import DOUBTFUL, fold_of, intra_trees, labelled_sacs, load_cases

BINS = (0, 0.2, 0.5, 0.8, 1.01)
THROAT_EXTENTS = 0.35
"""A long plaque's narrowest point may lie this share of its length from its middle."""
LOOKED_AT = 60
"""The first volunteers, whose false findings were looked at while the method was designed."""


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


def _intra_tree(path: Path, is_coarse: bool, model: VesselModel) -> dict[str, Any]:
    source = as_mask(shares(read_mesh(path), COARSE_MM)) if is_coarse else path
    result, marks = analyze_vessels(source, backend=HOST, model=model), labelled_sacs(path)
    hits, is_false = matched(marks, result.findings, "aneurysm")
    doubtful = [mark for mark in read_marks(DOUBTFUL) if mark.scan == path.name]
    return {
        "found": hits.any(axis=1).tolist(),
        "said": [
            (f.probability, not false)
            for f, false in zip(result.findings, is_false, strict=True)
            if f.kind == "aneurysm"
        ],
        "sizes": [
            result.findings[hit.argmax()].figures["size_mm"] / extent_of(mark)
            for mark, hit in zip(marks, hits, strict=True)
            if hit.any()
        ],
        "doubtful": int(np.sum(is_false & ~matched(doubtful, result.findings, "aneurysm")[1])),
        "severe": sum(f.kind == "stenosis" and f.is_grave for f in result.findings),
        "review": result.needs_review,
    }


def intra_figures(data: Path, models: list[VesselModel], *, is_coarse: bool) -> dict[str, Any]:
    paths = intra_trees(data)
    trees = in_processes(_intra_tree, [(path, is_coarse, models[fold_of(path.stem)]) for path in paths])
    probability, is_true = np.transpose([each for tree in trees for each in tree["said"]])
    bins = np.digitize(probability, BINS)
    return {
        "found": _share([hit for tree in trees for hit in tree["found"]]),
        "missed_in": [path.stem for path, tree in zip(paths, trees, strict=True) if not all(tree["found"])],
        "size_over_label_least_median_most": np.percentile(
            [s for t in trees for s in t["sizes"]], (0, 50, 100)
        ).tolist(),
        "false_a_tree": np.sum(is_true == 0) / len(trees),
        "of_them_at_doubtful_sites": sum(tree["doubtful"] for tree in trees) / len(trees),
        "severe_stenoses_a_tree": np.mean([tree["severe"] for tree in trees]),
        "to_review": _share([tree["review"] for tree in trees]),
        "wrong_and_not_to_review": sum(
            not tree["review"] and not (all(tree["found"]) and all(true for _, true in tree["said"])) for tree in trees
        ),
        "true_by_probability": {
            f"from {BINS[k - 1]}": _share((is_true[bins == k] > 0).tolist()) for k in range(1, len(BINS))
        },
    }


def _stenosis_rows(mark: Mark, findings: list[Finding]) -> Iterator[tuple[str, Any]]:
    percent, _, shape = mark.origin.partition(" ")
    there = [(norm(np.subtract(f.point_mm, mark.point_mm)), f) for f in findings if f.kind == "stenosis"]
    there = [(apart, f) for apart, f in there if apart <= max(MATCH_MM, THROAT_EXTENTS * extent_of(mark))]
    if float(percent) < SEVERE_PERCENT:
        yield "stenoses under 50%", bool(there)
        return
    yield "stenoses of 50% or more", bool(there)
    yield "the same, within 3 mm", any(apart <= MATCH_MM for apart, _ in there)
    yield from ((f"the same, {word}", bool(there)) for word in shape.split(", "))
    yield from (("errors", f.figures["percent_stenosis"] - float(percent)) for _, f in there[:1])


def _case_rows(case: Case, model: VesselModel) -> Iterator[tuple[str, Any]]:
    findings = judge(case.evidence, model, HOST).findings
    for mark in (mark for mark in case.marks if mark.certain):
        if mark.label == "stenosis":
            yield from _stenosis_rows(mark, findings)
            continue
        hits = [f for f, hit in zip(findings, matched([mark], findings, "aneurysm")[0][0], strict=True) if hit]
        shape = mark.origin if mark.origin in (SACCULAR, FUSIFORM) else "real"
        yield f"{shape} aneurysms", bool(hits)
        yield from ((f"{shape} ones called fusiform", f.shape == FUSIFORM) for f in hits[:1])
    for kind in ("stenosis", "aneurysm"):
        false = [f for f, is_false in zip(findings, matched(case.marks, findings, kind)[1], strict=True) if is_false]
        yield f"false a tree: {kind}", len(false)
        yield f"false a tree: grave {kind}", sum(f.is_grave for f in false)
    yield "false a tree: long", sum(f.kind.startswith("long") for f in findings)


def form_figures(folder: Path, form: str, models: list[VesselModel]) -> dict[str, Any]:
    """Of the cases of one form, with inserted disease or none."""
    cases, rows = load_cases(folder, (f"{form}-",)), defaultdict(list)
    for name, value in (row for case in cases for row in _case_rows(case, models[fold_of(case.patient)])):
        rows[name].append(value)
    errors = np.abs(rows.pop("errors", []))
    figures = {name: np.mean(each) if name.startswith("false") else _share(each) for name, each in sorted(rows.items())}
    grades = {"grade_error_median_95th_worst": np.percentile(errors, (50, 95, 100)).tolist()} if len(errors) else {}
    return {"trees": len(cases), "refused": len(list(folder.glob(f"{form}-*.refused"))), **figures, **grades}


def paper_figures(folder: Path, models: list[VesselModel]) -> dict[str, Any]:
    """Mualla's errors of sections, on the narrowed real trees."""
    cases = load_cases(folder, ("surface", "volume", "mask"))
    figures = summarise([compare(case, models[fold_of(case.patient)], HOST) for case in cases])["figures"]
    return {"trees": len(cases)} | {
        name: figures[name]["value"] for name in ("E(1,1)", "E_with_classes_equal", "stenosis_sensitivity")
    }


def _volunteer(path: Path, model: VesselModel) -> Counter[str]:
    try:
        result = analyze_vessels(path, backend=HOST, model=model)
    except RefusedError:
        return Counter(refused=1)
    kinds = [f"severe {f.kind}" if f.kind == "stenosis" and f.is_grave else f.kind for f in result.findings]
    return Counter(kinds + ["to review"] * result.needs_review + ["with any aneurysm"] * ("aneurysm" in kinds))


def volunteer_figures(folder: Path, model: VesselModel) -> dict[str, Any]:
    """The mean and the most a tree. Nearly every finding in a healthy volunteer is false."""
    counts = in_processes(_volunteer, [(path, model) for path in sorted(folder.glob("*.nii.gz"))])
    return {
        name: {"trees": len(some)}
        | {kind: [np.mean(each := [c[kind] for c in some]), max(each)] for kind in sorted(sum(some, Counter[str]()))}
        for name, some in (("looked_at", counts[:LOOKED_AT]), ("others", counts[LOOKED_AT:]))
    }


def lesion_figures(data: Path, model: VesselModel) -> dict[str, Any]:
    """Each real lesion's exact measures beside ours, and what else was reported in its surface."""
    folder, figures = data / "vessels" / "lesions", {}
    with open(folder / "lesions.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for name in sorted({row["scan"] for row in rows}):
        left, compared = analyze_vessels(folder / name, backend=HOST, model=model, units="mm").findings, []
        for row in (row for row in rows if row["scan"] == name):
            point = np.array([float(row[f"{axis}_mm"]) for axis in "xyz"])
            there = [f for f in left if f.kind == row["label"] and norm(point - f.point_mm) < 2 * MATCH_MM]
            left = [f for f in left if f not in there[:1]]
            exact = {
                key: float(row[key]) for key in ("percent", "size_mm", "neck_mm", "height_mm", "volume_mm3") if row[key]
            }
            compared.append({"exact": exact, "found": there[0].to_json() if there else None})
        figures[name] = {"lesions": compared, "others": [f.to_json() for f in left]}
    return figures
