"""Geometry is taken from the header, or the file is refused."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from gpucad import RefusedError, read_scan

VOXELS = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6)
LPS = np.array([[0.5, 0, 0, 10], [0, 0.7, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])
RAS = np.diag([-1, -1, 1, 1]) @ LPS
UNPLACED = np.diag([0.5, 0.7, 3, 1])
STRETCHED = np.diag([1.2, 1.1, 0.9, 1]) @ RAS
MOVED = RAS + 40 * np.eye(4, k=3)
TILTED = RAS + np.outer([0, 1, 0, 0], [0, 0, 0.9, 0])


def nrrd(folder, fields, voxels=VOXELS, name="a.nrrd"):
    sizes = " ".join(map(str, voxels.shape[::-1]))
    header = f"NRRD0004\ntype: uint8\ndimension: {voxels.ndim}\nsizes: {sizes}\nencoding: raw\n{fields}".strip()
    (folder / name).write_bytes(f"{header}\n\n".encode() + voxels.tobytes())
    return folder / name


def mha(folder, fields):
    header = f"NDims = 3\nDimSize = 6 5 4\nElementType = MET_UCHAR\n{fields}\nElementDataFile = LOCAL\n"
    (folder / "a.mha").write_bytes(header.encode() + VOXELS.tobytes())
    return folder / "a.mha"


def nifti(folder, fields):
    header = nibabel.Nifti1Header()
    header.set_data_shape(VOXELS.T.shape)
    header.set_data_dtype(np.uint8)
    header["vox_offset"] = 352
    for name, value in fields.items():
        if name in ("qform", "sform"):
            getattr(header, f"set_{name}")(*value)
        else:
            header["pixdim"][1:4] = value
    (folder / "a.nii").write_bytes(header.binaryblock + bytes(4) + VOXELS.tobytes())
    return folder / "a.nii"


def analyze(folder, sizes):
    nibabel.save(nibabel.AnalyzeImage(VOXELS.T, np.diag([*sizes, 1])), folder / "a.hdr")
    return folder / "a.img"


def directions(x, y, z):
    return f"space directions: ({x},0,0) (0, {y}, 0) (0,0,{z})\n"


def assert_placed(scan, expected):
    np.testing.assert_array_equal(scan.voxels, VOXELS)
    np.testing.assert_allclose(scan.affine[:, [2, 1, 0, 3]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("write", "fields", "expected"),
    [
        (nrrd, f'space: LPS\n{directions(0.05, 0.07, 0.3)}space origin: (1,-2,3)\nspace units: "cm" "cm" "cm"', LPS),
        (nrrd, f'space: RAS\n{directions(-500, -0.7, 3e-3)}space origin: (-1e4,20,.03)\nspace units: "µm" "" "m"', LPS),
        (nrrd, f"space: left-anterior-superior\n{directions(0.5, -0.7, 3)}space origin: (10,20,30)", LPS),
        (nrrd, f'space: LPS\n{directions(0.05, 0.07, 0.3)}space origin: (1,-2,3)\nunits: "cm" "cm" "cm"', LPS),
        (mha, "ElementSpacing = .05 .07 .3\nPosition = 1 -2 3\nDistanceUnits = cm\nRotation = 1 0 0 0 1 0 0 0 1", LPS),
        (mha, "ElementSize = 0.5 0.7 3\nOffset = 10 -20 30\nAnatomicalOrientation = RAI", LPS),
        (nifti, {"qform": (RAS, "scanner"), "sform": (STRETCHED, "mni")}, LPS),
        (nifti, {"qform": (RAS, "scanner"), "sform": (STRETCHED, "aligned")}, LPS),
        (nifti, {"qform": (RAS, "scanner"), "sform": (MOVED, "talairach")}, LPS),
        (nifti, {"qform": (RAS, "aligned"), "sform": (STRETCHED, "mni")}, LPS),
        (nifti, {"qform": (RAS, "scanner"), "sform": (np.zeros((4, 4)), "scanner")}, LPS),
        (nifti, {"qform": (MOVED, "scanner"), "sform": (RAS, "scanner")}, LPS),
        (nifti, {"qform": (STRETCHED, "mni"), "sform": (RAS, "scanner")}, LPS),
        (nifti, {"sform": (RAS, "aligned")}, LPS),
        (nifti, {"qform": (np.eye(4), "scanner"), "sform": (RAS, "aligned")}, LPS),
        (nifti, {"qform": (np.eye(4), "scanner"), "sform": (RAS, "scanner")}, LPS),
        (nifti, {"qform": (TILTED, "scanner"), "sform": (TILTED, "aligned")}, np.diag([-1, -1, 1, 1]) @ TILTED),
        (nifti, {"qform": (RAS, "scanner"), "sform": (TILTED, "scanner")}, np.diag([-1, -1, 1, 1]) @ TILTED),
    ],
)
def test_stated_geometry(tmp_path, write, fields, expected):
    scan = read_scan(write(tmp_path, fields))
    assert_placed(scan, expected)
    assert scan.info.flags == ()


@pytest.mark.parametrize(
    ("write", "fields"),
    [
        (nrrd, "spacings: 0.5 0.7 3"),
        (nrrd, 'spacings: 0.05 700 3\nunits: "cm" "microns" "mm"'),
        (nrrd, "axis mins: 0 0 0\naxis maxs: 2.5 2.8 9\ncenters: node node node"),
        (nrrd, f"space dimension: 3\n{directions(0.5, 0.7, 3)}"),
        (nrrd, f"space: scanner-xyz\n{directions(0.5, 0.7, 3)}"),
        (mha, "ElementSpacing = 0.5 0.7 3"),
        (nifti, {"pixdim": (0.5, 0.7, 3)}),
        (analyze, (0.5, 0.7, 3)),
    ],
)
def test_only_vessels_do_without_an_orientation(tmp_path, write, fields):
    path = write(tmp_path, fields)
    scan = read_scan(path, purpose="vessels")
    assert_placed(scan, UNPLACED)
    assert [(flag.code, flag.review) for flag in scan.info.flags] == [("no_orientation", False)]
    with pytest.raises(RefusedError, match="no orientation"):
        read_scan(path)


@pytest.mark.parametrize(
    ("write", "fields", "cause"),
    [
        (nrrd, "", "no voxel size"),
        (nrrd, "space: LPS\nspace origin: (0,0,0)", "no voxel size"),
        (nrrd, "spacings: 0.5 0.5 nan", "no voxel size"),
        (nrrd, "space: LPS\nspace directions: (1,0,0) (0,1,0) none", "no voxel size"),
        (nrrd, f"space: LPS\n{directions(1, 1, 0)}", "no voxel size"),
        (nrrd, 'spacings: 1 1 1\nunits: "pixel" "pixel" "pixel"', "no voxel size"),
        (nrrd, 'spacings: 1 1 1\nunits: "mm" "mm" "ms"', "'ms', is not a length"),
        (mha, "TransformMatrix = 1 0 0 0 1 0 0 0 1", "no voxel size"),
        (mha, "ElementSpacing = 0.5 0.5 0", "no voxel size"),
        (nifti, {}, "no voxel size"),
        (nifti, {"qform": (RAS, "scanner"), "pixdim": (0.5, 0.7, 0)}, "no voxel size"),
        (nifti, {"pixdim": (0.5, np.nan, 3)}, "no voxel size"),
        (analyze, (1, 1, 1), "no voxel size"),
        (nifti, {"pixdim": (0.5, 0.7, 3), "sform": (STRETCHED, "mni")}, "two voxel sizes"),
        (nifti, {"qform": (RAS, "scanner"), "sform": (STRETCHED, "scanner")}, "two voxel sizes"),
    ],
)
def test_a_voxel_size_is_never_guessed(tmp_path, capfd, write, fields, cause):
    with pytest.raises(RefusedError, match=cause):
        read_scan(write(tmp_path, fields), purpose="vessels")
    assert capfd.readouterr().err == ""


def test_an_identity_matrix_is_for_review(tmp_path):
    (flag,) = read_scan(nifti(tmp_path, {"sform": (np.eye(4), "aligned")})).info.flags
    assert (flag.code, flag.review) == ("default_geometry", True)


def test_itks_fourth_axis_of_one_sample(tmp_path):
    image = sitk.GetImageFromArray(VOXELS)
    image.SetSpacing((0.5, 0.7, 3))
    image.SetOrigin((10, -20, 30))
    for name in ("a.nrrd", "a.mha", "a.nii"):
        sitk.WriteImage(sitk.JoinSeries([image]), tmp_path / name)
        assert_placed(read_scan(tmp_path / name), LPS)


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize(("name", "keys"), [("a.seg.nrrd", ""), ("a.nrrd", "Segment0_Layer:=0"), ("a.nrrd", "")])
def test_layers_are_merged_only_in_a_segmentation(tmp_path, name, keys, axis):
    first, second = np.where(VOXELS < 30, 1, 0), np.where(VOXELS < 60, 2, VOXELS > 90)
    steps = ["(0.5,0,0)", "(0,0.7,0)", "(0,0,3)"]
    steps.insert(3 - axis, "none")
    fields = f"space: LPS\nspace directions: {' '.join(steps)}\nspace origin: (10,-20,30)\n{keys}"
    path = nrrd(tmp_path, fields, np.stack([first, second], axis).astype(np.uint8), name)
    if name == "a.nrrd" and not keys:
        with pytest.raises(RefusedError, match="several volumes"):
            read_scan(path)
        return
    scan = read_scan(path)
    # Label 1 of the second layer is another segment than label 1 of the first.
    np.testing.assert_array_equal(scan.voxels, np.select([VOXELS < 30, VOXELS < 60, VOXELS > 90], [1, 2, 1001]))
    np.testing.assert_allclose(scan.affine[:, [2, 1, 0, 3]], LPS)
