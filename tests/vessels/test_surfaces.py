"""Surfaces as other programs write them: their frame, their unit, legacy VTK, doubled faces and damage."""

import errno
import lzma
import zlib
from pathlib import Path

import numpy as np
import pytest
import trimesh

from gpucad import Mesh, RefusedError, analyze_vessels
from gpucad.errors import AccessError
from gpucad.geometry import resample, unit
from gpucad.io.meshes import read_mesh, stl_bytes
from gpucad.vessels.lumen.voxelise import rasterise

AROUND, RINGS = 24, 60


def tube(axis, widths):
    """Points and quads round an axis in the plane y = 0, with open ends."""
    axis = resample(np.array(axis, float), RINGS)
    sideways = np.cross(unit(np.gradient(axis, axis=0)), [0, 1, 0])
    radius = np.interp(np.linspace(0, 1, len(axis)), np.linspace(0, 1, len(widths)), widths)[:, None, None] / 2
    angle = np.linspace(0, 2 * np.pi, AROUND, endpoint=False)[:, None]
    points = axis[:, None] + radius * (np.cos(angle) * sideways[:, None] + np.sin(angle) * [0, 1, 0])
    ring = np.arange(len(axis) * AROUND).reshape(-1, AROUND)
    quads = np.stack([ring[:-1], np.roll(ring, -1, 1)[:-1], np.roll(ring, -1, 1)[1:], ring[1:]], axis=-1)
    return points.reshape(-1, 3), quads.reshape(-1, 4)


def cut(quads):
    return np.vstack([quads[:, :3], quads[:, [0, 2, 3]]])


POINTS, QUADS = tube([(30, 0, 0), (30, 0, 40)], [6, 4])
POINTS = (POINTS + np.array([0, 40, 0])).astype("f4")
FACES = cut(QUADS)
STRIPS = np.stack([QUADS[:, 3], QUADS[:, 0]], axis=1).reshape(-1, 2 * AROUND)
STRIPS = np.hstack([STRIPS, STRIPS[:, :2]])


def legacy(cells, keyword="POLYGONS", *, binary=False, version="4.2", title="tube", field=b"", cell_type=None):
    def array(values, dtype):
        values = np.concatenate(values, axis=None)
        return (values.astype(dtype).tobytes() if binary else " ".join(map(str, values)).encode()) + b"\n"

    dataset = "UNSTRUCTURED_GRID" if cell_type else "POLYDATA"
    out = f"# vtk DataFile Version {version}\n{title}\n{'BINARY' if binary else 'ASCII'}\nDATASET {dataset}\n".encode()
    out += field + b"POINTS %d float\n" % len(POINTS) + array(POINTS, ">f4")
    out += b"METADATA\nINFORMATION 1\nNAME L2_NORM_RANGE LOCATION vtkDataArray\nDATA 2 47 80\n\n"
    counts = [len(cell) for cell in cells]
    if version == "5.1":
        out += f"{keyword} {len(cells) + 1} {sum(counts)}\nOFFSETS vtktypeint64\n".encode()
        out += array([0, np.cumsum(counts)], ">i8") + b"CONNECTIVITY vtktypeint64\n" + array(cells, ">i8")
    else:
        out += f"{keyword} {len(cells)} {sum(counts) + len(cells)}\n".encode()
        out += array([[len(cell), *cell] for cell in cells], ">i4")
    if cell_type:
        out += b"CELL_TYPES %d\n" % len(cells) + array([[cell_type] * len(cells)], ">i4")
    return out


def vtp(space=b"", codec="ZLib"):
    tags, appended = [], b""
    for name, kind, values in [
        ("SPACE", "String", space + b"\0"),
        ("Points", "Float32", POINTS.tobytes()),
        ("connectivity", "Int32", FACES.astype("<i4").tobytes()),
        ("offsets", "Int32", (3 + 3 * np.arange(len(FACES))).astype("<i4").tobytes()),
    ]:
        tag = "Array" if kind == "String" else "DataArray"
        tags.append(f'<{tag} type="{kind}" Name="{name}" format="appended" offset="{len(appended)}"/>')
        pack = zlib.compress if codec == "ZLib" else lambda block: lzma.compress(block, preset=0)
        blocks = [pack(values[at : at + 8192]) for at in range(0, len(values), 8192)]
        appended += np.array([len(blocks), 8192, len(values) % 8192, *map(len, blocks)], "<u4").tobytes()
        appended += b"".join(blocks)
    head = (
        f'<VTKFile compressor="vtk{codec}DataCompressor"><PolyData><FieldData>{tags[0]}</FieldData>'
        f'<Piece NumberOfPolys="{len(FACES)}"><Points>{tags[1]}</Points><Polys>{tags[2]}{tags[3]}</Polys></Piece>'
        '</PolyData><AppendedData encoding="raw">_'
    )
    return head.encode() + appended + b"</AppendedData></VTKFile>"


def marked(form, space):
    """A file with the mark where 3D Slicer puts it, beside a name that is not UTF-8."""
    mark, mesh = b"Gef\xe4\xdf. SPACE=" + space, trimesh.Trimesh(POINTS, FACES, process=False)
    return {
        "binary.stl": lambda: mark.ljust(80) + mesh.export(file_type="stl")[80:],
        "ascii.stl": lambda: b"solid " + mark + b"\n" + mesh.export(file_type="stl_ascii").encode().split(b"\n", 1)[1],
        "a.ply": lambda: mesh.export(file_type="ply").replace(b"element", b"comment " + mark + b"\nelement", 1),
        "a.obj": lambda: b"# " + mark + b"\n" + mesh.export(file_type="obj").encode(),
        "title.vtk": lambda: legacy(FACES, title=mark.decode("latin-1")),
        "field.vtk": lambda: legacy(FACES, binary=True, field=b"FIELD f 1\nSPACE 1 1 string\n\xc3" + space + b"\n"),
        "a.vtp": lambda: vtp(space),
    }[form]()


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return read_mesh(tmp_path / name)


def lumen(points, faces):
    return rasterise(Mesh(points, faces), "mm", (0.4,) * 3).voxels


@pytest.mark.parametrize("form", ["binary.stl", "ascii.stl", "a.ply", "a.obj", "title.vtk", "field.vtk", "a.vtp"])
def test_a_marked_frame_is_honoured(tmp_path, form):
    for space, signs in ((b"LPS", (1, 1, 1)), (b"RAS", (-1, -1, 1))):
        mesh = read(tmp_path, form, marked(form, space))
        np.testing.assert_allclose(mesh.vertices[mesh.faces], POINTS[FACES] * signs, atol=1e-4)
    with pytest.raises(RefusedError, match="SPACE=RAI"):
        read(tmp_path, form, marked(form, b"RAI"))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("version", ["3.0", "5.1"])
@pytest.mark.parametrize(
    ("cells", "keyword", "cell_type"),
    [
        ([*QUADS[:100], *cut(QUADS[100:])], "POLYGONS", None),
        (STRIPS, "TRIANGLE_STRIPS", None),
        (FACES, "CELLS", 5),
        (STRIPS, "CELLS", 6),
    ],
)
def test_legacy_vtk(tmp_path, binary, version, cells, keyword, cell_type):
    content = legacy(cells, keyword, binary=binary, version=version, cell_type=cell_type)
    mesh = read(tmp_path, "a.vtk", content + b"POINT_DATA 1\nSCALARS lines int\nLINES 1 2\n")
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_winding_consistent
    assert lumen(mesh.vertices, mesh.faces).sum() == pytest.approx(lumen(POINTS, FACES).sum(), rel=1e-3)
    for share in (0.3, 0.9, 0.999):
        with pytest.raises(RefusedError, match="cut off"):
            read(tmp_path, "a.vtk", content[: int(share * len(content))])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (legacy(QUADS, "LINES"), "only lines"),
        (legacy(QUADS, "CELLS", cell_type=10), "solid"),
        (b"# vtk DataFile Version 3.0\nct\nBINARY\nDATASET STRUCTURED_POINTS\nDIMENSIONS 2 2 2\n", "VTK image"),
    ],
    ids=["lines", "tetrahedra", "image"],
)
def test_other_vtk_files_are_named(tmp_path, content, cause):
    with pytest.raises(RefusedError, match=cause):
        read(tmp_path, "a.vtk", content)


@pytest.mark.parametrize("codec", ["ZLib", "LZMA"])
def test_damage_in_a_compressed_vtp_is_seen(tmp_path, codec):
    whole = vtp(codec=codec)
    first, last = whole.index(b">_") + 200, whole.index(b"</Appended")
    for at in [*range(first, last, 331), last - 1]:
        with pytest.raises(RefusedError, match="damaged"):
            read(tmp_path, "a.vtp", whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
    with pytest.raises(RefusedError, match="damaged"):
        read(tmp_path, "a.vtp", whole[: last - 4])


def test_a_withheld_surface_can_be_tried_again(tmp_path, monkeypatch):
    def withheld(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Path, "read_bytes", withheld)
    with pytest.raises(AccessError, match="Input/output"):
        read(tmp_path, "a.stl", b"solid")


@pytest.mark.parametrize(
    "extra",
    [FACES, FACES[:, ::-1], FACES[::3], FACES[::3, ::-1], np.vstack([FACES, FACES[:, ::-1]]), cut(QUADS[:, ::-1])],
    ids=["all", "all reversed", "some", "some reversed", "thrice", "quads reversed"],
)
def test_doubled_faces(extra):
    np.testing.assert_allclose(lumen(POINTS, np.vstack([FACES, extra])), lumen(POINTS, FACES), atol=1)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_doubled_sheet_across_the_lumen_is_no_wall(copies):
    """As where two capped pieces meet. The sheet is tilted, so that lines across the tube pass through it."""
    ring = 30 * AROUND + np.arange(AROUND)
    points = np.vstack([POINTS, POINTS[ring].mean(axis=0) + np.array([0, 0, 5])])
    cap = np.stack([ring, np.roll(ring, 1), np.full(AROUND, len(POINTS))], axis=1)
    found = lumen(points, np.vstack([FACES, cap, cap[:, ::-1]] * copies))
    np.testing.assert_allclose(found, lumen(POINTS, FACES), atol=4)  # Of 1000: four lines a voxel, each rounded.


def test_unused_vertices_do_not_matter():
    points = np.vstack([POINTS, [np.nan] * 3, [1e9] * 3])
    np.testing.assert_array_equal(lumen(points, FACES), lumen(POINTS, FACES))


def test_the_order_of_the_faces_does_not_move_the_grid():
    orders = (np.random.default_rng(seed).permutation(FACES) for seed in range(8))
    assert len({rasterise(Mesh(POINTS.astype(float) * 0.37, faces), "mm").affine.tobytes() for faces in orders}) == 1


def aorta(widths_cm, below_arch_cm):
    turn = np.linspace(0, np.pi, 20)
    arch = np.stack([-4 - 4 * np.cos(turn), 0 * turn, 4 * np.sin(turn)], axis=1)
    return tube([(-8, 0, -6), *arch, (0, 0, -below_arch_cm)], widths_cm)


@pytest.mark.parametrize(
    "surface",
    [aorta([3.2, 2.6, 2.2, 1.8], 42), aorta([5, 3.8, 3.2], 22), tube([(0, 0, 0), (0, 0, 40)], [2.8, 2, 5, 1.7])],
    ids=["whole", "dilated thoracic", "descending with an aneurysm"],
)
def test_an_aorta_in_centimetres_is_not_taken_as_millimetres(surface):
    with pytest.raises(RefusedError, match=r"perhaps centimetres.*--units"):
        analyze_vessels(Mesh(surface[0], cut(surface[1])), backend="cpu")


@pytest.mark.parametrize(("length", "widths"), [(60, [2]), (60, [3, 2]), (80, [1.5]), (25, [4])])
def test_vessels_that_no_body_holds_in_centimetres_need_no_unit(length, widths):
    points, quads = tube([(0, 0, 0), (0, 0, length)], widths)
    assert analyze_vessels(Mesh(points, cut(quads)), backend="cpu").length_mm == pytest.approx(length, rel=0.02)


def test_a_stated_unit_holds_unless_the_user_gives_another(tmp_path):
    points, quads = tube([(0, 0, 0), (0, 0, 40)], [2.5])
    ours = stl_bytes(Mesh(points, cut(quads)))
    scaled = b"3D Slicer output. SPACE=LPS;SCALE=0.1".ljust(80) + ours[80:]
    for content, units, length, name in [(ours, None, 40, "mm"), (scaled, None, 400, "cm"), (scaled, "mm", 40, "mm")]:
        result = analyze_vessels(read(tmp_path, "a.stl", content), units=units, backend="cpu")
        assert (result.length_mm, result.provenance["units"]) == (pytest.approx(length, rel=0.02), name)
