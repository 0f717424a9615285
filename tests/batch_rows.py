"""Marks to give a batch, and what its rows should then hold."""

from pathlib import Path

import pytest

VERSION_1 = Path(__file__).parent / "version1"


def marks(result, name, *, saved=False, path="marks.csv"):
    """They keep the largest lesion alone."""
    more = (",scan_identity,threshold_hu,min_area_mm2", f",{result.provenance['scan_identity']},130,1")
    header, row = "scan,x_mm,y_mm,z_mm,label", f"{name},{str(result.lesions[0].point_mm)[1:-1]},RCA"
    Path(path).write_text(f"{header}{more[0] * saved}\n{row}{more[1] * saved}\n")
    return "--marks", path


def automatic(result):
    return pytest.approx(result.agatston), "no"


def corrected(result):
    assert result.lesions[0].agatston < result.agatston
    return pytest.approx(result.lesions[0].agatston), "yes"


def scores(rows):
    return {name: (float(row["agatston"] or "nan"), row["corrected"]) for name, row in rows.items()}


def not_found(rows):
    return [name for name, row in rows.items() if "not_found" in row["flags"]]
