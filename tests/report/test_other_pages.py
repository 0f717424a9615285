from dataclasses import replace

import numpy as np

from gpucad import analyze_vessels, write_vessels
from gpucad.simulate.chest import simulate_chest
from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share


def test_vessel_page(open_page, tmp_path):
    scan = angiogram(lumen_share(diseased_tree(generations=1)[0], (0.5, 0.5, 0.5)), np.random.default_rng(0))
    write_vessels(
        analyze_vessels(replace(scan, info=replace(scan.info, description="<b>TOF</b>")), backend="cpu"),
        tmp_path,
        ["report"],
    )
    page = open_page(tmp_path / "report.html")
    assert "<b>TOF</b>" in page.inner_text("header")
    assert ["stenosis" in page.inner_text("#finding-1"), "Saccular aneurysm" in page.inner_text("#finding-2")] == [
        True,
        True,
    ]
    assert (page.locator(".views circle").count(), page.locator("tbody tr").count()) == (6, 1)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_cohort_page_sorts_and_leads_to_scans_to_review(open_page, cli, chest, write_nifti, tmp_path):
    write_nifti(simulate_chest(3, (46, 200, 200), field_mm=210, diseased=False)[0], tmp_path / "in/a <i>.nii.gz")
    write_nifti(replace(chest[0], voxels=chest[0].voxels[16:]), tmp_path / "in/short.nii.gz")
    (tmp_path / "in/empty.nii").touch()
    cli("batch", "calcium", tmp_path / "in", "-o", tmp_path / "out", "--workers", 1)
    page = open_page(tmp_path / "out/report.html")
    names = page.locator("#rows td:first-child")
    assert names.all_inner_texts() == ["short.nii.gz", "empty.nii", "a <i>.nii.gz"]  # To review, refused, ok.
    assert page.locator("#rows a").all_inner_texts() == ["short.nii.gz"]
    page.click("th[data-sort='0']")
    assert names.all_inner_texts() == ["a <i>.nii.gz", "empty.nii", "short.nii.gz"]
    page.click("text=short.nii.gz")
    assert "outside the scan" in page.inner_text(".flags")
