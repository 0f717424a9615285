"""A tree has the branches, ends and roots of its vessels, whatever flaws its lumen has and however it lies."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from vessels.shapes import VOXEL, Z, analysed, depth, kinds, mask, pipe, share

from gpucad import RefusedError, Scan
from gpucad.io.meshes import read_mesh
from gpucad.scan import axial_affine, regrid, transform
from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share
from gpucad.vessels.lumen.hollows import hollows
from gpucad.vessels.lumen.sparse import Voxels
from gpucad.vessels.lumen.voids import closed_voids

FORK = ((24, 10, 5), (24, 11, 35), 6), ((24, 11, 35), (8, 12, 62), 4.8), ((24, 11, 35), (40, 9, 62), 4.8)


def voxels(inside):
    return Voxels(np.flatnonzero(inside), inside.shape)


def ends(result):
    return sorted(
        (kind, np.round(end).tolist())
        for b in result.branches
        for kind, end in zip(b["end_kinds"], b["ends_mm"], strict=True)
    )


def roots(result):
    found = set(result.to_json()["roots"])
    return sorted(
        np.round(end).tolist()
        for b in result.branches
        for node, end in zip(b["nodes"], b["ends_mm"], strict=True)
        if node in found
    )


@pytest.mark.parametrize("seed", range(6))
def test_closed_voids_equal_scipys(seed):
    inside = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(12, 17, 19)), 0.6) > -0.05 * seed
    expected = np.flatnonzero(ndimage.binary_fill_holes(inside) & ~inside)
    assert len(expected) and closed_voids(voxels(inside)).tolist() == expected.tolist()


def test_pinholes_change_nothing():
    inside = depth((48, 22, 68), *FORK)
    holed = np.where((inside > 0.7) & (np.random.default_rng(0).random(inside.shape) < 0.03), -1, inside)
    assert analysed(mask(holed)).branches == analysed(mask(inside)).branches


def test_a_cup_is_filled_but_not_a_ring_a_crevice_or_the_groove_round_a_throat():
    z, y, x = np.ogrid[-10:10:VOXEL, -10:10:VOXEL, -10:10:VOXEL]
    far, round_z = np.sqrt(x**2 + y**2 + z**2), np.hypot(x, y)
    cup, spacing = (far < 4.5) & (far > 3) & (z < 2.2), np.full(3, VOXEL)
    assert np.isin(np.flatnonzero((far < 2.8) & (z < 1.2)), hollows(voxels(cup), spacing)).all()
    for other in (
        np.hypot(round_z - 3, z) < 2.2,
        (np.hypot(np.abs(x) - 2.3, y) < 2) & (z < 99),
        (round_z < 4) & ((np.abs(z + 0.4 * x) > 0.7) | (round_z < 1)),
    ):
        assert not len(hollows(voxels(other), spacing))


def test_a_loose_speck_is_no_vessel():
    inside = depth((30, 16, 50), ((6, 8, 4), (6, 8, 46), 4), ((20, 8, 20), (21, 8, 21), 5))
    result = analysed(mask(inside))
    assert (len(result.branches), result.findings, result.mask().sum()) == (1, [], np.sum(inside > 0))


@pytest.mark.parametrize("is_capped", [False, True])
@pytest.mark.parametrize("degrees", [0, 20, 35])
def test_a_line_ends_in_the_middle_of_its_cap(degrees, is_capped):
    tube = pipe(np.linspace(0, 40, 81), 8, is_capped=is_capped)
    tube.vertices[:, 2] *= 1 + tube.vertices[:, 0] * np.tan(np.radians(degrees)) / 40
    (branch,) = analysed(tube).branches
    assert branch["end_kinds"] == ["flat" if is_capped else "open"] * 2
    np.testing.assert_allclose(sorted(branch["ends_mm"], key=lambda end: end[2]), [[0, 0, 0], [0, 0, 40]], atol=0.5)


def test_ends_are_classed():
    rods = ((20, 8, -9), (20, 8, 25), 5), ((20, 8, 25), (6, 8, 45), 4), ((20, 8, 25), (36, 8, 50), (4, 0.6))
    assert [kind for kind, _ in ends(analysed(mask(depth((42, 16, 56), *rods))))] == [
        "cut",
        "dome",
        "fading",
        *["junction"] * 3,
    ]


@pytest.mark.parametrize("degrees", [12, 18, 27, 45])
def test_a_vessel_that_leaves_at_a_slant_is_healthy(degrees):
    way, start = np.array([np.sin(np.radians(degrees)), 0, np.cos(np.radians(degrees))]), np.array([7, 7, 10])
    result = analysed(mask(depth((20, 14, 90), (start - 40 * way, start + 120 * way, 4.6))))
    assert (len(result.branches), result.findings) == (1, [])


def test_every_inlet_is_a_root_and_no_outlet_is():
    """Two carotids and two vertebral arteries, joined by thin links."""
    rods = [((x, 8, -9), (x, 8, 30), 4.6) for x in (12, 68)]
    rods += [((x, 8, 30), (x + turn, 8, 62), 2.8) for x in (12, 68) for turn in (-9, 9)]
    rods += [((x, 8, -9), (40, 8, 16), 2.8) for x in (27, 53)] + [((40, 8, 16), (40, 8, 36), 3.5)]
    rods += [((40, 8, 36), (x, 8, 62), 2.3) for x in (32, 48)] + [((40, 8, 36), (x, 8, 30), 1.4) for x in (12, 68)]
    found = roots(analysed(mask(depth((80, 16, 56), *rods))))
    np.testing.assert_allclose(found, [[12, 8, 0], [32, 8, 0], [48, 8, 0], [68, 8, 0]], atol=1)
    assert roots(analysed(mask(depth((48, 22, 68), *FORK)))) == [[24, 10, 5]]


def test_a_faint_mouth_is_joined_to_its_parent():
    rods = ((6, 8, 2), (6, 8, 48), 5), ((6, 8, 25), (14, 8, 27), 0.55), ((14, 8, 27), (40, 8, 33), 3)
    result = analysed(angiogram(share(depth((46, 16, 50), *rods)), np.random.default_rng(0), noise=0.02))
    assert (len(result.branches), kinds(result), [flag.code for flag in result.flags][-1]) == (
        3,
        ["stenosis"],
        "bridged_gaps",
    )
    assert result.findings[0].figures["percent_stenosis"] == pytest.approx(82, abs=5)


def test_no_reliable_section_is_far_under_a_voxel():
    sections = analysed(pipe(Z, np.interp(Z, [0, 39], [6, 0.02]))).detail.tree
    thin = sections.sections.diameter < 0.7 * sections.image.voxel_mm
    assert not np.any(thin & sections.sections.reliable) and sections.sections.reliable.mean() > 0.7


@pytest.mark.parametrize(
    ("grain", "form"), [(1, np.abs), (2, np.abs), (3, np.square), (1.5, lambda noise: noise.clip(0))]
)
def test_noise_is_refused(grain, form):
    noise = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal((80,) * 3), grain)
    with pytest.raises(RefusedError, match="no vessels"):
        analysed(Scan((100 * form(noise / noise.std())).astype(np.int16), axial_affine(0.5)))


def assert_same_findings(result, moved, motion):
    assert kinds(moved) == kinds(result) and len(moved.branches) == len(result.branches)
    for ours, theirs in zip(result.findings, moved.findings, strict=True):
        np.testing.assert_allclose(transform(motion, np.array(ours.point_mm)), theirs.point_mm, atol=0.05)
        assert theirs.figures == pytest.approx(ours.figures, rel=0.01)


def motion_of(seed):
    motion = np.eye(4)
    motion[:3] = np.c_[Rotation.random(random_state=seed).as_matrix() * [1, 1, (-1) ** seed], [30, -70, 11]]
    return motion


@pytest.mark.parametrize("seed", range(2))
def test_a_mask_gives_the_same_in_any_order_margin_and_pose(seed):
    shares = lumen_share(diseased_tree(seed, 2)[0], (0.6, 0.4, 0.4))
    inside, motion = shares.voxels > 0.5, motion_of(seed)
    affine = regrid(shares.affine, [len(inside) + 2, -3, -3], [-1, 1, 1])[:, [2, 0, 1, 3]]
    moved = Scan(np.pad(inside, 3)[::-1].transpose(2, 0, 1), (motion @ affine).astype("f4"))
    result, other = analysed(replace(shares, voxels=inside)), analysed(moved)
    assert kinds(result) == ["stenosis", "saccular"]
    assert_same_findings(result, other, motion)
    np.testing.assert_array_equal(other.mask(), moved.voxels)


@pytest.mark.parametrize("padding", ["constant", "reflect"])
def test_an_angiogram_gives_the_same_in_any_order_margin_and_pose(padding):
    scan, motion = angiogram(lumen_share(diseased_tree(0, 2)[0], 0.4), np.random.default_rng(0)), motion_of(1)
    affine = regrid(scan.affine, [len(scan.voxels) + 2, -3, -3], [-1, 1, 1])[:, [2, 0, 1, 3]]
    moved = Scan(np.pad(scan.voxels, 3, padding)[::-1].transpose(2, 0, 1), (motion @ affine).astype("f4"))
    result, other = analysed(scan), analysed(moved)
    assert kinds(result) == ["stenosis", "saccular"]
    assert_same_findings(result, other, motion)
    np.testing.assert_array_equal(other.mask(), np.pad(result.mask(), 3)[::-1].transpose(2, 0, 1))


def test_padding_does_not_hide_that_a_face_cuts_a_vessel():
    scan = angiogram(share(depth((20, 20, 40), ((10, 10, -5), (10, 10, 45), 5))), np.random.default_rng(0))
    (branch,) = analysed(Scan(np.pad(scan.voxels, 5), scan.affine)).branches
    assert branch["end_kinds"] == ["cut", "cut"]


@pytest.mark.parametrize("name", ["lesions/carotid.ply", "intra/AN134.ply"])
def test_a_real_surface_gives_the_same_when_turned_or_mirrored(data, name):
    mesh = read_mesh(data / "vessels" / name)
    result = analysed(mesh)
    assert result.findings
    for motion in map(motion_of, range(2)):
        assert_same_findings(
            result, analysed(replace(mesh, vertices=transform(motion, mesh.vertices).astype("f4"))), motion
        )
