"""Grades and sizes of lesions whose shapes are known exactly."""

import csv
import json

import numpy as np
import pytest
import trimesh
from vessels.shapes import Z, analysed, depth, kinds, mask, pipe, share

from gpucad import write_vessels
from gpucad.simulate.vessels import angiogram

SHARP_V = pytest.mark.xfail(strict=True, reason="A surface's raster blurs a V-shaped throat by 2 to 4 points.")


def stenosis(source):
    result = analysed(source)
    assert (kinds(result), len(result.branches)) == (["stenosis"], 1)
    (finding,) = result.findings
    measured = 2 * np.sqrt(result.sections()["area_mm2"][finding.section] / np.pi)
    assert finding.figures["min_diameter_mm"] == pytest.approx(measured, abs=0.2)
    return finding.figures


@pytest.mark.parametrize(
    ("knots", "widths", "percent"),
    [
        pytest.param([-13, -10, -1.7, 0.3, 2, 8, 11], [6, 3.8, 3.8, 1.2, 3.8, 3.8, 6], 80, marks=SHARP_V),
        ([-12, -9, -2, 0, 2, 9, 12], [5, 3, 3, 1.25, 3, 3, 5], 75),
        ([-1.2, -0.7, 0.7, 1.2], [5, 2, 2, 5], 60),
        ([-14, -12, 10, 12], [4, 1.8, 1.8, 4], 55),
        ([-1, 0, 15], [7, 2.1, 7], 70),
    ],
    ids=["a sharp throat in a long plaque", "a blunter one", "a web", "long", "a ledge"],
)
def test_the_grade_is_that_of_the_throat(knots, widths, percent):
    assert stenosis(pipe(Z, np.interp(Z, knots, widths)))["percent_stenosis"] == pytest.approx(percent, abs=3)


@pytest.mark.parametrize(("narrow", "wide"), [(2.0, 4.0), (1.0, 6.0), (0.9, 5.0)])
def test_the_trials_grades_are_by_calliper(narrow, wide):
    x, y = (np.interp(Z, [-8, -2.5, 2.5, 8], [6, width, width, 6]) for width in (narrow, wide))
    figures = stenosis(pipe(Z, x, y, (6 - x) / 2))
    assert figures["percent_stenosis"] == pytest.approx(100 * (1 - np.sqrt(narrow * wide) / 6), abs=2)
    assert [figures["percent_nascet"], figures["percent_wasid"]] == pytest.approx([100 * (1 - narrow / 6)] * 2, abs=3)
    assert figures["min_width_mm"] == pytest.approx(narrow, abs=0.15)


@pytest.mark.parametrize("grade", [pytest.param("percent_stenosis", marks=SHARP_V), "percent_nascet", "percent_wasid"])
def test_the_widening_after_a_throat_is_no_reference(grade):
    figures = stenosis(pipe(Z, np.interp(Z, [-4, 0, 6, 18, 26], [5, 2, 6.6, 6.6, 5])))
    assert figures[grade] == pytest.approx(60, abs=2)


@pytest.mark.parametrize("percent", [50, 70])
def test_a_stenosis_at_a_mouth_is_graded_against_its_own_branch(percent):
    throat = 4 * (1 - percent / 100)
    rods = ((7, 8, 2), (7, 8, 48), 8), ((7, 8, 25), (12, 8, 25), throat), ((12, 8, 25), (18, 8, 25), (throat, 4))
    inside = depth((50, 16, 50), *rods, ((18, 8, 25), (45, 8, 25), 4))
    (finding,) = analysed(angiogram(share(inside), np.random.default_rng(0))).findings
    assert finding.figures["percent_stenosis"] == pytest.approx(percent, abs=4)


@pytest.mark.parametrize(("vessel", "size", "length"), [(12, 24, 32), (3, 6, 12), (3, 14, 50), (20, 50, 70)])
def test_a_fusiform_aneurysm_is_measured_across_its_axis(vessel, size, length):
    z = np.arange(-1, 1, 0.004) * (length + 5 * vessel)
    result = analysed(pipe(z, vessel + (size - vessel) * np.exp(-((2 * z / length) ** 4))))
    assert kinds(result) == ["fusiform"]
    assert result.findings[0].figures["size_mm"] == pytest.approx(size, rel=0.03)


def test_the_vessel_between_two_aneurysms_is_no_stenosis():
    swell = sum(size * np.exp(-(((Z - at) / 6) ** 4)) for at, size in ((-11, 6), (11, 4.5)))
    assert kinds(analysed(pipe(Z, 3 + swell))) == ["fusiform"] * 2


@pytest.mark.parametrize(("vessel", "radius", "rise"), [(4, 3, 2.2), (3, 4, 3), (4, 2, 1.2), (5, 6, 4.5)])
def test_a_sacs_measures(vessel, radius, rise, tmp_path):
    """A ball whose middle is `rise` above its vessel's wall, so that the sac is the cap beyond that wall."""
    centre, height = (4 + vessel / 2 + rise, 9, 22), radius + rise
    inside = depth((22, 18, 44), ((4, 9, -9), (4, 9, 60), vessel), (centre, centre, 2 * radius))
    result = write_vessels(analysed(angiogram(share(inside), np.random.default_rng(0))), tmp_path)
    (found,) = json.loads((tmp_path / "result.json").read_text())["findings"]
    neck, volume = 2 * np.sqrt(radius**2 - rise**2), np.pi * height**2 * (radius - height / 3)
    assert (found["shape"], found["size_mm"]) == ("saccular", pytest.approx(2 * radius, rel=0.1))
    assert [found["neck_mm"], found["height_mm"], found["volume_mm3"]] == pytest.approx([neck, height, volume], rel=0.2)
    assert found["aspect_ratio"] == pytest.approx(found["height_mm"] / found["neck_mm"], abs=0.01)
    outline = trimesh.load_mesh(tmp_path / "sacs.stl")
    assert outline.is_watertight and outline.volume == pytest.approx(found["volume_mm3"], rel=0.01)
    assert np.linalg.norm(outline.center_mass - result.findings[0].point_mm) < 0.5


def test_a_sac_that_is_only_a_shell_is_found_whole():
    centre = (10.5, 9, 22)
    solid = depth((20, 18, 44), ((4, 9, -9), (4, 9, 60), 4), (centre, centre, 10))
    hollow = depth((20, 18, 44), (centre, centre, 7), (centre, (20, 9, 22), 3.5))
    (finding,) = analysed(mask(np.minimum(solid, -hollow))).findings
    assert (finding.shape, finding.figures["size_mm"]) == ("saccular", pytest.approx(10, rel=0.1))


@pytest.mark.parametrize("name", ["carotid.ply", "coarctation.ply", "hemoflow.ply", "kawasaki.ply"])
def test_real_lesions(data, name):
    with open(data / "vessels/lesions/lesions.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["scan"] == name]
    left = analysed(data / "vessels/lesions" / name).findings
    for row in rows:
        point = [float(row[f"{axis}_mm"]) for axis in "xyz"]
        (found,) = (f for f in left if np.linalg.norm(np.subtract(f.point_mm, point)) < 3)
        left.remove(found)
        assert (found.kind, found.shape or "") == (row["label"], row["shape"])
        if row["percent"]:
            assert found.figures["percent_stenosis"] == pytest.approx(float(row["percent"]), abs=4)
        for key, within in (("size_mm", 0.1), ("neck_mm", 0.2), ("volume_mm3", 0.2)):
            assert not row[key] or found.figures[key] == pytest.approx(float(row[key]), rel=within)
    assert not [finding for finding in left if finding.is_grave]


@pytest.mark.parametrize(
    "name", ["willis-mr-mask.nii.gz", "willis-ct-mask.nii.gz", "coronaries.stl", "aorta.mha", "aorta-open-ends.stl"]
)
def test_real_trees_with_no_aneurysm(data, name):
    findings = analysed(data / "vessels" / name).findings
    assert "aneurysm" not in [finding.kind for finding in findings]
    assert all(finding.figures["length_mm"] > 0 for finding in findings)
