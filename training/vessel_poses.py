"""Changes to a tree that must change no finding."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gpucad import Mesh, Scan, analyze_vessels, read_scan
from gpucad.backends import HOST
from gpucad.geometry import norm
from gpucad.io.marks import Mark
from gpucad.io.meshes import read_mesh
from gpucad.scan import regrid, transform
from gpucad.vessels.findings.finding import Finding
from gpucad.vessels.model import VesselModel
from gpucad.vessels.pipeline import tree_of
from gpucad.vessels.training.evaluation import matched
from training.lesions import Wall
from training.processes import in_processes
from training.trees import STENOSES, as_angiogram, as_mask, shares
from training.vessel_cases import fold_of, intra_trees, labelled_sacs, seeded

POSES, EVERY = 8, 3
"""Every third tree is tried."""
FROM_PERCENT, WITHIN_POINTS, SAME_MM = 40, 3, 4.0
VOXEL_MM = (0.4, 0.4, 0.4)
ANGIOGRAMS = ("dsa-aneurysm.nii.gz", "mra-head.nii.gz", "aorta.mha")
Posed = tuple[Scan | Mesh, np.ndarray]
"""An input, and the affine that took the tree there."""


class Steadiness(NamedTuple):
    kind: str
    poses: int
    """That report the lesion."""
    spread: float
    """Of its grade."""
    is_marked: bool


def _motion(rng: np.random.Generator) -> np.ndarray:
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.random(random_state=rng).as_matrix(), rng.uniform(-100, 100, 3)
    return motion


def turned(mesh: Mesh, rng: np.random.Generator) -> Posed:
    """In single precision, as a file would hold it."""
    motion = _motion(rng)
    return replace(mesh, vertices=transform(motion, mesh.vertices).astype(np.float32)), motion


def restored(scan: Scan, rng: np.random.Generator, mode: Any = "constant") -> Posed:
    """The same voxels with other margins, in another order, under a turned header."""
    margins, order, step, motion = rng.integers(0, 6, (3, 2)), rng.permutation(3), rng.choice([-1, 1], 3), _motion(rng)
    voxels = np.pad(scan.voxels, margins, mode)
    affine = regrid(scan.affine, (step < 0) * (np.array(voxels.shape) - 1) - margins[:, 0], step)[:, [*order, 3]]
    voxels = voxels[tuple(slice(None, None, way) for way in step)].transpose(order)
    return Scan(voxels, (motion @ affine).astype(np.float32)), motion


def _lesions(poses: list[list[Finding]]) -> list[list[Finding]]:
    """The findings of all poses, grouped by place, that are aneurysms or reach 40% in any pose."""
    groups: list[dict[int, Finding]] = []
    for pose, findings in enumerate(poses):
        for finding in (finding for finding in findings if finding.kind in ("stenosis", "aneurysm")):
            reach = max(SAME_MM, finding.figures.get("size_mm", 0) / 2, finding.figures.get("length_mm", 0) / 3)
            same = (
                group
                for group in groups
                if pose not in group
                and any(
                    f.kind == finding.kind and norm(np.subtract(f.point_mm, finding.point_mm)) < reach
                    for f in group.values()
                )
            )
            if (group := next(same, None)) is None:
                groups.append(group := {})
            group[pose] = finding
    listed = [list(group.values()) for group in groups]
    return [group for group in listed if any(f.figures.get("percent_stenosis", 100) >= FROM_PERCENT for f in group)]


def steadiness(pose: Callable[[], Posed], model: VesselModel, marks: list[Mark]) -> list[Steadiness]:
    poses = []
    for source, motion in (pose() for _ in range(POSES)):
        findings = analyze_vessels(source, backend=HOST, model=model, units="mm").findings
        poses.append(
            [replace(f, point_mm=transform(np.linalg.inv(motion), np.array(f.point_mm)).tolist()) for f in findings]
        )
    return [
        Steadiness(
            group[0].kind,
            len(group),
            float(np.ptp([f.figures.get("percent_stenosis", 0) for f in group])),
            not matched(marks, group, group[0].kind)[1].all(),
        )
        for group in _lesions(poses)
    ]


def _one_tree(path: Path, model: VesselModel) -> dict[str, list[Steadiness]]:
    mesh, rng, marks = read_mesh(path), seeded(path, "poses"), labelled_sacs(path)
    wall = Wall(mesh, tree_of(mesh, HOST)[1])
    for _ in range(STENOSES):
        wall.narrow(marks, rng)
    share = shares(wall.mesh, VOXEL_MM)
    mask, volume = as_mask(share), as_angiogram(share, rng)
    changes: dict[str, Callable[[], Posed]] = {
        "surface, turned": lambda: turned(wall.mesh, rng),
        "mask, padded and turned": lambda: restored(mask, rng),
        "angiogram, padded and turned": lambda: restored(volume, rng, "reflect"),
        "mask, sampled afresh in each pose": lambda: (as_mask(shares(wall.mesh, VOXEL_MM, rng)), np.eye(4)),
    }
    return {name: steadiness(pose, model, marks) for name, pose in changes.items()}


def _one_angiogram(path: Path, model: VesselModel) -> list[Steadiness]:
    scan, rng = read_scan(path, purpose="vessels"), seeded(path, "poses")
    return steadiness(lambda: restored(scan, rng), model, [])


def pose_figures(data: Path, models: list[VesselModel]) -> dict[str, Any]:
    """On real trees with inserted stenoses, each judged by a model that has not seen it."""
    trees = in_processes(_one_tree, [(path, models[fold_of(path.stem)]) for path in intra_trees(data)[::EVERY]])
    figures: dict[str, Any] = {"trees": len(trees)}
    real = in_processes(_one_angiogram, [(data / "vessels" / name, models[-1]) for name in ANGIOGRAMS])
    figures["real angiograms, padded with zeros and turned"] = dict(zip(ANGIOGRAMS, real, strict=True))
    for change in trees[0]:
        for kind in ("aneurysm", "stenosis"):
            poses, spread, is_marked = np.transpose(
                [row[1:] for tree in trees for row in tree[change] if row[0] == kind]
            )
            figures[f"{change}: {kind}"] = {
                "lesions": len(poses),
                "in_every_pose": int(np.sum(poses == POSES)),
                "and_within_3_points": int(np.sum((poses == POSES) & (spread <= WITHIN_POINTS))),
                "marked": int(is_marked.sum()),
                "marked_in_every_pose": int(np.sum(is_marked * (poses == POSES))),
                "median_spread": round(np.median(spread), 1),
                "worst_spread": round(spread.max(), 1),
            }
    return figures
