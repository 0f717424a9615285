import json
import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest
from dicom_writer import multiframe, save, slices

from gpucad import read_scan


def errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    return {line for line in report.stderr.splitlines() if line.startswith("Error")}


@pytest.mark.parametrize("case", ["slices", "multiframe", "no calcium", "real"])
def test_objects_are_valid_and_equal_the_result(cli, chest, tmp_path, require, request, case):
    require(shutil.which("dciodvfy"), "dciodvfy, from dicom3tools")
    source, scan = tmp_path / "in", chest[0]
    if case == "real":
        source = request.getfixturevalue("data") / "ct/nlst-101287"
    else:
        datasets = slices(
            replace(scan, voxels=np.where(scan.voxels > 100, 60, scan.voxels)) if case == "no calcium" else scan
        )
        save(multiframe(datasets[::-1]) if case == "multiframe" else datasets, source)
    status, _, error = cli(
        "calcium", "score", source, "-o", tmp_path, "--outputs", "json,mask,dicom", "--mass-factor", "0.8"
    )
    assert status == 0, error
    assert (errors(tmp_path / "seg.dcm") | errors(tmp_path / "sr.dcm")) - errors(next(source.iterdir())) == set()

    result, mask = json.loads((tmp_path / "result.json").read_text()), read_scan(tmp_path / "labels.nii.gz")
    segmentation, frames = hd.seg.segread(tmp_path / "seg.dcm"), read_scan(source).info.frames
    uids, options = (
        [frame.tags["SOPInstanceUID"] for frame in frames],
        {"combine_segments": True, "assert_missing_frames_are_empty": True},
    )
    if case == "multiframe":
        pixels = segmentation.get_pixels_by_source_frame(uids[0], [frame.index + 1 for frame in frames], **options)
    else:
        pixels = segmentation.get_pixels_by_source_instance(uids, **options)
    np.testing.assert_array_equal(pixels, mask.voxels)
    assert pixels.any() == (case != "no calcium")

    content = hd.sr.srread(tmp_path / "sr.dcm").content
    groups = [*content.get_image_measurement_groups(), *content.get_volumetric_roi_measurement_groups()]
    assert [group.tracking_identifier for group in groups] == ["Total", "LM", "LAD", "LCX", "RCA"]
    for group, totals in zip(groups, [result, *result["arteries"].values()], strict=True):
        assert [m.value for m in group.get_measurements()][:3] == pytest.approx(
            [totals[key] for key in ("agatston", "volume_mm3", "mass_mg")]
        )


def test_dicom_output_needs_dicom_input(cli, chest, write_nifti, tmp_path):
    status, _, error = cli(
        "calcium", "score", write_nifti(chest[0], tmp_path / "s.nii.gz"), "-o", tmp_path, "--outputs", "json,dicom"
    )
    assert (status, "not DICOM" in error, (tmp_path / "result.json").exists()) == (3, True, False)
