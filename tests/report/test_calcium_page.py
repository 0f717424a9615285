from dataclasses import replace

import numpy as np
import pytest

from gpucad import RefusedError, Rule, score_calcium
from gpucad.io.marks import read_marks
from gpucad.report.calcium import write_calcium

WOULD_WARN = "!window.dispatchEvent(new Event('beforeunload', {cancelable: true}))"


def saved_marks(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    return path


def test_reject_save_and_rescore(open_page, chest, scored, tmp_path):
    write_calcium(scored, tmp_path, scan_id='=a,"b"')
    page = open_page(tmp_path / "report.html")
    assert (page.inner_text("#total"), page.evaluate(WOULD_WARN)) == (f"{scored.agatston:.1f}", False)
    page.click("#picture-0")
    page.keyboard.press("r")
    assert (page.inner_text("#total"), page.evaluate(WOULD_WARN)) == (
        f"{scored.agatston - scored.lesions[0].agatston:.1f}",
        True,
    )
    page.click("#picture-1")
    page.keyboard.press("1")
    marks = saved_marks(page, tmp_path / "marks.csv")
    result = score_calcium(chest[0], marks=marks, backend="cpu")
    assert (page.inner_text("#total"), page.inner_text("#drs")) == (f"{result.agatston:.1f}", result.cac_drs)
    assert result.arteries["LM"].agatston == pytest.approx(scored.arteries["LM"].agatston + scored.lesions[1].agatston)
    assert ({mark.scan for mark in read_marks(marks)}, page.evaluate(WOULD_WARN)) == ({'=a,"b"'}, False)
    assert (tmp_path / "report.html").stat().st_size < 5e6


@pytest.mark.parametrize("name", ["nlst-101287", "4dlung-113.nii.gz"])
def test_any_review_of_a_real_scan_rescores_to_the_total_shown(open_page, data, tmp_path, name):
    result, rng = score_calcium(data / "ct" / name, backend="cpu"), np.random.default_rng(0)
    scan = result.scan
    for _ in range(2):  # The second round reviews the corrected report.
        write_calcium(result, tmp_path)
        page = open_page(tmp_path / "report.html")
        for key in rng.choice(list("ar234x"), len(result.lesions)):
            page.keyboard.type(f"{key}j")
        result = score_calcium(scan, marks=saved_marks(page, tmp_path / "marks.csv"), backend="cpu")
        assert page.inner_text("#total") == f"{result.agatston:.1f}"


def test_marks_saved_with_nothing_to_mark_still_name_their_scan_and_rule(open_page, chest, tmp_path):
    scan, rule = chest[0], Rule(1000)
    write_calcium(score_calcium(scan, rule=rule, backend="cpu"), tmp_path)
    marks = saved_marks(open_page(tmp_path / "report.html"), tmp_path / "marks.csv")
    assert read_marks(marks) == [] and score_calcium(scan, marks=marks, rule=rule, backend="cpu").agatston == 0
    for other, options, cause in (
        (scan, {}, "--threshold 1000"),
        (replace(scan, voxels=scan.voxels + 1), {"rule": rule}, "another scan"),
    ):
        with pytest.raises(RefusedError, match=cause):
            score_calcium(other, marks=marks, backend="cpu", **options)


def test_users_text_stays_text_and_the_page_fits_a_phone(open_page, chest, tmp_path):
    text = "</script><img src=x onerror=alert(1)><b>bold</b>"
    write_calcium(
        score_calcium(replace(chest[0], info=replace(chest[0].info, description=text)), marks=[], backend="cpu"),
        tmp_path,
        scan_id=text,
    )
    page = open_page(tmp_path / "report.html")
    assert page.inner_text("header").count(text) == 2
    page.keyboard.type("jar")
    before = page.inner_text("#position")
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#position") != before
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
