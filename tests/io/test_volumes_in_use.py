"""What the pipelines make of a header's unit, and of a reference mask that is cropped."""

import numpy as np
import pytest
from scipy import ndimage

from gpucad import RefusedError, Scan, analyze_vessels
from gpucad.calcium.scoring import Rule
from gpucad.calcium.training.references import mask_reference
from gpucad.scan import regrid


@pytest.mark.parametrize("units", [None, "cm"])
def test_a_unit_is_applied_once(tmp_path, units):
    z, y, x = np.ogrid[:100, :20, :20]
    rod = (np.hypot(y - 9.5, x - 9.5) + 0 * z < 5).astype(np.uint8)
    header = 'NRRD0004\ntype: uint8\nsizes: 20 20 100\nspacings: .04 .04 .04\nunits: "cm" "cm" "cm"\nencoding: raw\n\n'
    (tmp_path / "a.nrrd").write_bytes(header.encode() + rod.tobytes())
    assert analyze_vessels(tmp_path / "a.nrrd", units=units, backend="cpu").length_mm == pytest.approx(40, rel=0.01)


def test_a_reference_mask_cropped_to_its_box(chest, scored, tmp_path, write_nifti, cpu):
    scan, labels = chest[0], scored.labels()
    labels = labels * (labels <= 4)
    (box,) = ndimage.find_objects(np.sign(labels))
    first = np.array([side.start for side in box])

    def voxels(mask, first):
        path = write_nifti(Scan(mask, regrid(scan.affine, first)), tmp_path / "r.nii.gz")
        return mask_reference(path, "", scan, scored.detail.survey.slabs, Rule(), cpu).index

    np.testing.assert_array_equal(voxels(labels[box], first), voxels(labels, 0))
    for misplaced in (first + 0.4, first - 500):
        with pytest.raises(RefusedError, match="not on the scan's grid"):
            voxels(labels[box], misplaced)
