"""Runs every `gpucad` command and Python example in the README and docs/."""

import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from dicom_writer import save, slices

import gpucad
from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def examples(tmp_path_factory, chest, scored, write_nifti):
    """A folder with the files that the docs speak of."""
    folder = tmp_path_factory.mktemp("examples")
    save(slices(chest[0]), folder / "chest-ct")
    write_nifti(chest[0], folder / "chest.nii.gz")
    write_nifti(chest[0], folder / "archive/a.nii.gz")
    vessels, truth = diseased_tree(generations=1)
    write_nifti(angiogram(lumen_share(vessels, (0.5, 0.5, 0.5)), np.random.default_rng(0)), folder / "angiogram.nii.gz")
    marks = [f"{str(lesion.point_mm)[1:-1]},{lesion.label}\n" for lesion in scored.lesions]
    header = "x_mm,y_mm,z_mm,label\n"
    for name, text in {
        "marks.csv": header + "".join(marks),
        "corrections.csv": f"scan,{header}a.nii.gz,{marks[0]}",
        "manifest.csv": "scan,reference\nchest-ct,marks.csv\nchest.nii.gz,marks.csv\n",
        "findings.csv": header + "".join(f"{str(point.tolist())[1:-1]},{kind}\n" for kind, point in truth.items()),
        "trees.csv": "scan,reference\nangiogram.nii.gz,findings.csv\n",
        "angiograms.csv": "scan\nangiogram.nii.gz\n",
    }.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, examples, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "work"))
    commands = re.findall(r"(?:^|/)gpucad (.*)", "".join(blocks(page, "sh")), re.MULTILINE)
    for command in map(shlex.split, commands):
        with ExitStack() as stack:
            if "--scheduler" in command:
                from distributed import LocalCluster

                cluster = LocalCluster(
                    n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
                )
                command[command.index("--scheduler") + 1] = stack.enter_context(cluster).scheduler_address
            status, _, error = cli(*command, *["--sizes", "small"] * (command[0] == "bench"))
        assert status == 0, (command, error)
    for code in blocks(page, "python"):
        exec(code, {})
    for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_somewhere(page):
    for file, section in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (file or page.name)).read_text(encoding="utf-8"), re.MULTILINE
        )
        assert section in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (file, section)


@pytest.mark.parametrize("name", [name for name in gpucad.__all__ if not name.endswith("Error")])
def test_every_argument_of_the_api_is_explained(name):
    public = getattr(gpucad, name)
    arguments = set(inspect.signature(public).parameters)
    assert arguments <= set(re.findall(r"^ +(\w+): ", inspect.getdoc(public), re.MULTILINE))


def test_every_flag_is_in_the_manual():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "gpucad").rglob("*.py"))
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    codes = set(re.findall(r'Flag\(\s*"(\w+)"', source))
    assert len(codes) > 20 and [code for code in codes if f"`{code}`" not in manual] == []


def test_a_wheel_carries_the_kernels_and_models_and_runs_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("gpucad", "kernels"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")

    def shipped(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}

    assert shipped(site / "gpucad") == shipped(source / "gpucad") | {
        "kernels" / path for path in shipped(source / "kernels")
    }
    subprocess.run(
        [sys.executable, "-m", "gpucad", "demo", "-o", tmp_path / "demo"], cwd=site, check=True, capture_output=True
    )
    calcium, vessels = (
        json.loads((tmp_path / "demo" / name / "result.json").read_text()) for name in ("calcium", "vessels")
    )
    assert calcium["agatston"] > 0 and [finding["kind"] for finding in vessels["findings"]] == ["stenosis", "aneurysm"]
