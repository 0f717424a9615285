import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from gpucad import RefusedError, Scan, read_scan
from gpucad.scan import transform

VOXELS = np.random.default_rng(0).integers(-1000, 2000, (9, 30, 41)).astype(np.int16)


def oblique():
    image = sitk.GetImageFromArray(VOXELS)
    image.SetSpacing((0.5, 0.7, 2.5))
    image.SetOrigin((3, -40, 900))
    image.SetDirection((Rotation.from_euler("xz", (15, 100), degrees=True).as_matrix() * [1, -1, 1]).ravel())
    return image


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_positions_agree_with_itk(tmp_path, name):
    sitk.WriteImage(oblique(), tmp_path / name)
    scan = read_scan(tmp_path / name)
    np.testing.assert_array_equal(scan.voxels, VOXELS)
    np.testing.assert_allclose(
        transform(scan.affine, np.array([4, 7, 30])), oblique().TransformIndexToPhysicalPoint((30, 7, 4)), atol=1e-3
    )


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("share", [0, 0.003, 0.9])
def test_cut_off_files_are_refused_in_one_message(tmp_path, capfd, name, share, compressed):
    path = tmp_path / name
    sitk.WriteImage(oblique(), path, useCompression=compressed)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(RefusedError, match=f"{name}: the file is cut off"):
        read_scan(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_scaling_units_byte_order_and_a_spare_axis(tmp_path, kind):
    header = kind.header_class(endianness=">")
    header.set_data_dtype(np.int16)
    image = kind(VOXELS.T[..., None], np.diag([0.001, 0.001, 0.003, 1]), header)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(2, -5)
    nibabel.save(image, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    np.testing.assert_array_equal(scan.voxels, VOXELS * 2 - 5)
    np.testing.assert_allclose(scan.spacing_mm, [3, 1, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "code", "cause"),
    [
        ((9000, 9000, 9000), 1, "past the limit"),
        ((64, 64, 1), 1, "single slice"),
        ((8, 8, 8, 3), 1, "several volumes"),
        ((4, 4, 4), 0, "no orientation"),
    ],
)
def test_unusable_nifti_headers(tmp_path, shape, code, cause):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_sform(np.eye(4), code)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(RefusedError, match=cause):
        read_scan(tmp_path / "a.nii.gz")


def test_canonical_order_keeps_every_voxel_in_its_place():
    rng = np.random.default_rng(1)
    for turn in Rotation.random(20, 1).as_matrix():
        affine = np.vstack(
            [np.column_stack([turn * rng.choice([-1, 1], 3) * [3, 1, 0.5], rng.normal(0, 50, 3)]), [0, 0, 0, 1]]
        )
        scan = Scan(VOXELS, affine)
        canonical = scan.canonical()
        assert np.all(np.diag(canonical.affine[2::-1, :3]) > 0)
        index = np.rint(transform(np.linalg.inv(canonical.affine) @ affine, np.array([2, 11, 30]))).astype(int)
        assert canonical.voxels[tuple(index)] == VOXELS[2, 11, 30]
        np.testing.assert_array_equal(scan.orientation.undo(canonical.voxels), VOXELS)
