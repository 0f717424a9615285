"""The vessel model's training cases, as files. A name is the case's form, its patient and a number."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpucad import RefusedError, Scan
from gpucad.backends import HOST
from gpucad.io.marks import Mark, read_marks
from gpucad.io.meshes import read_mesh
from gpucad.io.output import write_whole
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.throats import find_throats
from gpucad.vessels.pipeline import tree_of
from gpucad.vessels.training.cases import Case
from gpucad.vessels.tree import Tree, measure_tree
from training.lesions import GRADES, MIN_VESSEL_MM
from training.phantoms import STATES, phantom
from training.processes import in_processes
from training.trees import forms

DOUBTFUL = Path(__file__).parent / "traces" / "intra-doubtful.csv"
PHANTOMS, FOLDS = 600, 5


def intra_trees(data: Path) -> list[Path]:
    return sorted((data / "vessels" / "intra").glob("*.ply"))


def labelled_sacs(path: Path) -> list[Mark]:
    return [mark for mark in read_marks(path.parent / "aneurysms.csv") if mark.scan == path.name]


def seeded(path: Path, purpose: str = "") -> np.random.Generator:
    return np.random.default_rng(zlib.crc32((path.name + purpose).encode()))


def fold_of(patient: str) -> int:
    return zlib.crc32(patient.encode()) % FOLDS


def form_of(case: Case) -> str:
    return case.id.split("-")[0]


def _own_narrowings(tree: Tree) -> list[Mark]:
    """No one has labelled these trees' stenoses. A plain narrowing in one must not be taught as healthy."""
    throats = find_throats(tree.routes, tree.blur_mm, np.zeros(len(tree.blur_mm), bool))
    features, reference_mm = throats.features, throats.figures["reference_diameter_mm"]
    is_plain = (features["trust_less"] > 0.9) & (reference_mm >= MIN_VESSEL_MM)
    is_plain |= (features["trust_more"] > 0.9) & (reference_mm >= 1.4 * MIN_VESSEL_MM)
    is_plain &= features["throat_is_round"] > 0.7
    rows = throats.rows[is_plain & (throats.figures["percent_stenosis"] >= GRADES[0])]
    return [Mark(tuple(point), "stenosis", certain=False, extent_mm=4) for point in tree.lines.points[rows].tolist()]


def _save(folder: Path, name: str, scan: Scan | Tree, marks: Sequence[Mark]) -> None:
    marks = [replace(mark, certain=bool(mark.certain)) for mark in marks]  # JSON cannot hold NumPy's.
    try:
        evidence = Evidence.of(scan if isinstance(scan, Tree) else measure_tree(scan, HOST))
        write_whole(folder / f"{name}.h5", Case(name, name.split("-")[1], evidence, marks).to_bytes())
    except RefusedError as error:
        write_whole(folder / f"{name}.refused", str(error))


def _real(path: Path, folder: Path) -> None:
    mesh = read_mesh(path)
    _, tree = tree_of(mesh, HOST)
    known = labelled_sacs(path) if path.suffix == ".ply" else []
    known += [mark for mark in read_marks(DOUBTFUL) if mark.scan == path.name] + _own_narrowings(tree)
    _save(folder, f"real-{path.stem}", tree, known)
    for number, (form, scan, marks) in enumerate(forms(mesh, tree, known, seeded(path))):
        _save(folder, f"{form}-{path.stem}-{number}", scan, marks)


def _phantom(number: int, folder: Path) -> None:
    state = STATES[number % len(STATES)]
    _save(folder, f"{state}-{number:03}", *phantom(np.random.default_rng(number), state))


def make_cases(data: Path, folder: Path) -> None:
    if not (folder / "done").exists():
        in_processes(_real, [(path, folder) for path in [*intra_trees(data), data / "vessels" / "coronaries.stl"]])
        in_processes(_phantom, [(number, folder) for number in range(PHANTOMS)])
        write_whole(folder / "done", "")


def load_cases(folder: Path, wanted: Sequence[str] = ("",)) -> list[Case]:
    """Those of some forms."""
    return [Case.load(path) for path in sorted(folder.glob("*.h5")) if path.name.startswith(tuple(wanted))]
