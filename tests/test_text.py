import csv
import io

import pytest

from gpucad.io.output import csv_text
from gpucad.text import printable

HOSTILE = "a\x00\t\r\n\x1b[2J\x7f\x85\x9b\u2028\u2029\u202e\u2066\udce9b"


def test_controls_become_escapes_once():
    shown = printable(HOSTILE)
    assert shown == r"a\x00\t\r\n\x1b[2J\x7f\x85\x9b\u2028\u2029\u202e\u2066\udce9b"
    assert printable(shown) == shown


@pytest.mark.parametrize("text", [r"C:\new\table.csv", "Müller\u00a0Ωψ", "山田\u3000太郎", "بيت\u200c\u200f", "🫀"])
def test_ordinary_text_is_left_alone(text):
    assert printable(text) == text


def test_a_cell_cannot_break_its_row():
    text = csv_text(("id", "score"), [(HOSTILE, 1), ("\r=1+1", 2)])
    assert len(text.splitlines()) == 3
    rows = list(csv.reader(io.StringIO(text.encode().decode())))
    assert rows[1:] == [[printable(HOSTILE), "1"], [r"\r=1+1", "2"]]
