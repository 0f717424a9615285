"""Surfaces in, every output out, and the real cases."""

import base64
import csv
import json
import zlib

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from gpucad import Mesh, RefusedError, analyze_vessels, read_scan
from gpucad.geometry import resample
from gpucad.io.meshes import read_mesh
from gpucad.io.vtp import read_vtp
from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share
from gpucad.vessels.tree import lumen_covered


def open_tube(scale=1.0):
    """40 mm long and 4 mm wide, with no caps."""
    z, angle = np.meshgrid(np.linspace(0, 40, 41), np.linspace(0, 2 * np.pi, 48, endpoint=False), indexing="ij")
    corner = np.arange(z.size).reshape(z.shape)
    quads = np.stack([corner[:-1], np.roll(corner, -1, 1)[:-1], np.roll(corner, -1, 1)[1:], corner[1:]], -1).reshape(
        -1, 4
    )
    return scale * np.stack([2 * np.cos(angle) + 0.0 * z, 2 * np.sin(angle), z], -1).reshape(-1, 3), quads


def triangles(quads):
    return np.vstack([quads[:, :3], quads[:, [0, 2, 3]]])


def vtp(points, quads, form):
    arrays = [
        ("Points", "Float32", points.astype("<f4")),
        ("connectivity", "Int64", quads.astype("<i8")),
        ("offsets", "Int64", 4 * np.arange(1, len(quads) + 1)),
    ]
    tags, appended = [], b""
    for name, kind, values in arrays:
        packed = zlib.compress(values.tobytes())
        header = np.array([1, values.nbytes, values.nbytes, len(packed)], "<u8").tobytes()
        encoded = base64.b64encode(header) + base64.b64encode(packed)
        text = {"ascii": " ".join(map(str, values.ravel())), "binary": encoded.decode()}.get(form, "")
        tags.append(
            f'<DataArray type="{kind}" Name="{name}" format="{form if text else "appended"}" offset="{len(appended)}">'
            f"{text}</DataArray>"
        )
        appended += {"raw": header + packed, "base64": encoded}.get(form, b"")
    head = '<VTKFile header_type="UInt64" compressor="vtkZLibDataCompressor">'
    head += f"<PolyData><Piece><Points>{tags[0]}</Points><Polys>{tags[1]}{tags[2]}</Polys></Piece></PolyData>"
    return (
        head.encode()
        + (f'<AppendedData encoding="{form}">\n _'.encode() + appended + b"\n</AppendedData>") * bool(appended)
        + b"</VTKFile>"
    )


@pytest.mark.parametrize("form", ["stl", "stl_ascii", "ply", "obj", "ascii", "binary", "raw", "base64"])
def test_open_surfaces_in_every_format(tmp_path, form):
    points, quads = open_tube()
    is_vtp = form in ("ascii", "binary", "raw", "base64")
    path = tmp_path / f"tube.{'vtp' if is_vtp else form[:3]}"
    content = vtp(points, quads, form) if is_vtp else trimesh.Trimesh(points, triangles(quads)).export(file_type=form)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    (branch,) = analyze_vessels(path, backend="cpu").branches
    assert (branch["length_mm"], branch["mean_diameter_mm"]) == pytest.approx((40, 4), rel=0.01)
    if form != "obj":  # Nothing in an OBJ file says how long it should be.
        path.write_bytes(path.read_bytes()[: len(content) // 2])
        with pytest.raises(RefusedError, match="cut off"):
            read_mesh(path)


def test_triangles_that_turn_both_ways():
    points, quads = open_tube()
    faces = triangles(quads)
    faces[::3] = faces[::3, ::-1]
    assert analyze_vessels(Mesh(points, faces), backend="cpu").branches[0]["mean_diameter_mm"] == pytest.approx(
        4, rel=0.01
    )


@pytest.mark.parametrize(("scale", "units", "guess"), [(0.1, "cm", "centimetres"), (0.001, "m", "perhaps metres")])
def test_other_units_must_be_stated(scale, units, guess):
    points, quads = open_tube(scale)
    with pytest.raises(RefusedError, match=guess):
        analyze_vessels(Mesh(points, triangles(quads)), backend="cpu")
    assert analyze_vessels(Mesh(points, triangles(quads)), units=units, backend="cpu").length_mm == pytest.approx(
        40, rel=0.01
    )


def test_every_output_lies_in_the_right_place(cli, tmp_path, write_nifti):
    vessels, truth = diseased_tree(generations=1)
    share = lumen_share(vessels, (0.5, 0.4, 0.4))
    source = write_nifti(angiogram(share, np.random.default_rng(0)), tmp_path / "in.nii.gz")
    status, out, _ = cli("vessels", "analyze", source, "-o", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (status, "stenosis" in out) == (0, True)
    assert (
        all(np.linalg.norm(truth[f["kind"]] - f["point_mm"]) < 1.5 for f in result["findings"])
        and len(result["findings"]) == 2
    )
    mask = read_scan(tmp_path / "mask.nii.gz")
    assert np.sum((mask.voxels > 0) & (share.voxels > 0.5)) > 0.9 * np.sum((mask.voxels > 0) | (share.voxels > 0.5))
    surface = trimesh.load_mesh(tmp_path / "surface.stl")
    assert surface.is_watertight and surface.volume == pytest.approx(share.voxels.sum() * 0.08, rel=0.08)
    with open(tmp_path / "sections.csv") as file:
        rows = list(csv.DictReader(file))
    assert (
        ",".join(list(rows[0])[:10])
        == "branch,s_mm,x_mm,y_mm,z_mm,area_mm2,circumference_mm,max_diameter_mm,min_diameter_mm,reliable"
    )
    assert {(row["reliable"], row["probability"] == "") for row in rows} == {("0", True), ("1", False)}
    points = read_vtp(tmp_path / "centrelines.vtp")[0]
    np.testing.assert_allclose(points, [[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows], atol=1e-3)
    assert np.abs(surface.bounds.mean(axis=0) - (points.min(axis=0) + points.max(axis=0)) / 2).max() < 2
    assert cli("vessels", "analyze", source, "-o", tmp_path, "--root", "1,2")[0] == 2
    assert cli("vessels", "analyze", source, "-o", tmp_path, "--root", "-900,0,0")[0] == 3


@pytest.mark.parametrize(("name", "to_frame"), [("aorta.mha", (-1, -1, 1)), ("aorta-open-ends.stl", 1)])
def test_the_aorta_against_vmtks_centreline(data, name, to_frame):
    lines = analyze_vessels(data / "vessels" / name, backend="cpu").detail.tree.lines
    ours = np.vstack([resample(lines.points[a : b + 1], 8 * (b - a)) for a, b in lines.ends])
    assert np.median(KDTree(ours).query(read_vtp(data / "vessels/aorta-vmtk-centreline.vtp")[0] * to_frame)[0]) < 0.5


@pytest.mark.parametrize(
    "name",
    [
        "aorta.mha",
        "dsa-aneurysm.nii.gz",
        "mra-head.nii.gz",
        "whole-brain-mask.nii.gz",
        "willis-ct-mask.nii.gz",
        "willis-mr-mask.nii.gz",
        "aorta-open-ends.stl",
        "coronaries.stl",
        "intra/AN134.ply",
    ],
)
def test_real_cases_are_covered(data, name):
    result = analyze_vessels(data / "vessels" / name, backend="cpu")
    assert lumen_covered(result.detail.tree) >= 0.95
    assert json.dumps(result.to_json(), allow_nan=False)


def test_a_ct_without_contrast_is_refused(data):
    with pytest.raises(RefusedError, match="no vessels"):
        analyze_vessels(data / "ct/lidc-0002.nii.gz", backend="cpu")
