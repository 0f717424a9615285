import pytest

from gpucad import RefusedError
from gpucad.io.marks import read_manifest, read_marks

HEADER = "x_mm,y_mm,z_mm,label\n"


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "-1.5,2,1075.25,LAD",
        "\ufeffX_MM;Y_MM;Z_MM;Label\r\n-1,5;2;1075,25;LAD\r\n;;;\r\n",
        'Marks, reader A\n\nlabel\tz (mm)\ty mm\tx-mm\tnote\nLAD\t1 075.25\t+2.0\t\u22121.5\t"a, b"\n',
        HEADER + '"-1,5", 2, "1.075,25", LAD,\n',
        "sep=;\nx_mm;y_mm;z_mm;label\n-1.5;2e0;1,075.25;LAD\n",
        "sep=:\rx_mm:y_mm:z_mm:label\rmm:mm:mm:\r\uff0d\uff11\uff0e\uff15:2:1075.25:LAD",
    ],
)
def test_marks_as_people_save_them(tmp_path, text):
    assert [(mark.point_mm, mark.label) for mark in read_marks(table(tmp_path, text))] == [((-1.5, 2, 1075.25), "LAD")]


@pytest.mark.parametrize(("others", "z"), [("1,5;2", 1.075), ("1.5;2", 1075)])
def test_other_cells_settle_a_comma(tmp_path, others, z):
    assert read_marks(table(tmp_path, f"x_mm;y_mm;z_mm;label\n{others};1,075;LAD"))[0].point_mm[2] == z


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x_mm;y_mm;z_mm;label\n1;2;1,075;LAD", "line 2: z_mm '1,075' could have a decimal or a thousands"),
        (HEADER + "1,5,2,5,3,5,LAD", "more cells"),
        (HEADER + "1,2,nan,LAD", "not a usable number"),
        (HEADER + "1,2,,LAD", "not a usable number"),
        (HEADER + "1,2,3,", "no label"),
        ("x_mm,y_mm,z_mm,label,certain\n1,2,3,LAD,perhaps", "yes or no"),
        ('x_mm,y_mm,z_mm,label,note\n1,2,3,LAD,"big\n4,5,6,RCA,\n', "line 2 opens a quotation"),
        ("x,y,z\n1,2,3", "no row names the columns"),
        ("", "no row names the columns"),
    ],
)
def test_faults_name_their_cause(tmp_path, text, cause):
    with pytest.raises(RefusedError, match=cause):
        read_marks(table(tmp_path, text))


def test_manifests(tmp_path):
    (entry,) = read_manifest(table(tmp_path, "Cohort 1\nID;Scan;Reference\n007;scans\\a.nii;\n"))
    assert (entry.id, entry.scan, entry.reference, entry.line) == ("007", tmp_path / "scans/a.nii", None, 3)
    with pytest.raises(RefusedError, match="lines 2 and 3 share the id"):
        read_manifest(table(tmp_path, "id,scan\na,1\na,2\n"))
