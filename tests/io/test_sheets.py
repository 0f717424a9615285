"""Tables in the encodings and workbooks that Excel saves."""

import errno
import zipfile
from pathlib import Path

import pytest

from gpucad import RefusedError
from gpucad.errors import AccessError
from gpucad.io.tables import numbers, read_table

COLUMNS = ("scan", "x_mm")
MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def read(tmp_path, content, required=COLUMNS):
    (tmp_path / "table").write_bytes(content)
    return read_table(tmp_path / "table", required)


def sheet_xml(rows, merge=""):
    def cell(place, value):
        if not isinstance(value, str):
            return f'<c r="{place}"><v>{value}</v></c>'
        if value.startswith("#"):
            return f'<c r="{place}" t="e"><v>{value}</v></c>'
        return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'

    lines = (
        f'<row r="{n}">' + "".join(cell(f"{'ABC'[k]}{n}", value) for k, value in enumerate(row)) + "</row>"
        for n, row in enumerate(rows, start=1)
    )
    merges = f'<mergeCells><mergeCell ref="{merge}"/></mergeCells>' * bool(merge)
    return f"<worksheet {MAIN}><sheetData>{''.join(lines)}</sheetData>{merges}</worksheet>"


def xlsx(tmp_path, **sheets):
    """The bytes of a workbook. A sheet named `hidden` is so."""
    listed = "".join(
        f'<sheet name="{name}" state="{"hidden" if name == "hidden" else "visible"}" r:id="{name}"/>' for name in sheets
    )
    link = f'<Relationship Id="{{}}" Type="{LINKS}/{{}}" Target="{{}}"/>'.format
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("_rels/.rels", f"<Relationships>{link('a', 'officeDocument', 'xl/workbook.xml')}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook {MAIN} xmlns:r="{LINKS}"><sheets>{listed}</sheets></workbook>')
        links = "".join(link(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, xml in sheets.items():
            book.writestr(f"xl/worksheets/{name}.xml", xml)
    return (tmp_path / "book.xlsx").read_bytes()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", "Müller François Søren"),
        ("cp1250", "Dvořák Šimůnek Wałęsa"),
        ("cp1251", "Иванов Петрова Сидоренко"),
        ("cp932", "山田太郎 さとうはなこ 鈴木一郎"),
        ("utf-16", "Müller Иванов 山田"),
        ("utf-8-sig", "Müller Иванов 山田"),
    ],
)
def test_encodings(tmp_path, caplog, encoding, names):
    text = "scan\tx_mm\r\n" + "".join(f"{name}\t-1,5\r\n" for name in names.split())
    rows = read(tmp_path, text.encode(encoding))
    assert [row["scan"] for row in rows] == names.split()
    assert numbers(rows, ("x_mm",)) == [[-1.5]] * 3
    assert (f"Read as {encoding}, line 2 has {names.split()[0]!r}" in caplog.text) == encoding.startswith("cp")


def test_a_guess_is_shown_under_whatever_name_the_library_gives_it(tmp_path, caplog):
    rows = read(tmp_path, "scan,x_mm\n张三的胸部检查,1\n李四的心脏检查,2\n".encode("cp936"))
    assert (rows[0]["scan"], "does not name its encoding" in caplog.text) == ("张三的胸部检查", True)


@pytest.mark.parametrize("name", ["é", "Ã©", "µ", "+AOk-", "~{<:~}", "a\x1b$B", "<meta charset=cp1251>é"])
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, name, rows_before):
    text = "scan,x_mm\n" + "plain,1\n" * rows_before + f"{name},1\n"
    assert read(tmp_path, text.encode())[-1]["scan"] == name


@pytest.mark.parametrize("text", ["sep=;\nscan\nDoe, J.nii\n", "scan;\nDoe, J.nii;\n"])
def test_a_table_of_one_column_has_its_own_separator(tmp_path, text):
    assert read(tmp_path, text.encode(), ("scan",))[0]["scan"] == "Doe, J.nii"


def test_a_workbook(tmp_path):
    marks = sheet_xml([["Reader A"], [], ["Scan", "X (mm)", "certain"], [7, 1.075, "#N/A"], ["", "2,5"]], "A4:A5")
    old = sheet_xml([COLUMNS, ["old", 0]])
    rows = read(tmp_path, xlsx(tmp_path, notes=sheet_xml([["Read me"]]), hidden=old, marks=marks))
    assert [(row.line, row["scan"], row["certain"]) for row in rows] == [(4, "7", "#N/A"), (5, "7", "")]
    assert numbers(rows, ("x_mm",)) == [[1.075], [2.5]]


def test_workbooks_that_cannot_be_used(tmp_path):
    sheet = sheet_xml([COLUMNS, ["a", 12.5]])
    whole = xlsx(tmp_path, one=sheet)
    for content, cause in [
        (xlsx(tmp_path, one=sheet, two=sheet), "sheets 'one' and 'two' both"),
        (xlsx(tmp_path, one=sheet.replace("B2", "XFD1048576")), "limit of 20,000,000 cells"),
        (whole[: len(whole) // 2], "cut off or damaged"),
        (whole.replace(b"12.5", b"92.5"), "cut off or damaged"),
        (bytes(range(256)) * 4, "neither text nor a workbook"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            read(tmp_path, content)


def test_a_withheld_table_can_be_tried_again(tmp_path, monkeypatch):
    def withheld(_):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", withheld)
    with pytest.raises(AccessError, match="Permission denied"):
        read(tmp_path, b"scan,x_mm\n")
