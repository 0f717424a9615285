"""Centrelines, sections and junctions against phantoms with exact truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from gpucad import RefusedError, Scan, analyze_vessels
from gpucad.scan import axial_affine, regrid
from gpucad.simulate.vessels import angiogram, ball, branching, curved, lumen_share, narrowed, oblique
from gpucad.vessels.lumen.sparse import Voxels
from gpucad.vessels.measure.junctions import murray

FINE, COARSE = (0.3, 0.3, 0.3), (0.8, 0.5, 0.5)


def analysed(vessels, spacing=FINE, seed=0, margin=3, **imaging):
    rng = np.random.default_rng(seed)
    vessels = oblique(vessels, rng)
    return vessels, analyze_vessels(angiogram(lumen_share(vessels, spacing, margin), rng, **imaging), backend="cpu")


@pytest.mark.parametrize(("diameter", "imaging"), [(2, {}), (4, {}), (4, {"noise": 0.08, "blur": 1.0}), (7, {})])
@pytest.mark.parametrize("flat", [True, False])
def test_centreline_length_and_diameter(diameter, imaging, flat):
    (vessel,), result = analysed(
        [replace(curved(55, diameter, bend_mm=18), flat_ends=(flat, flat))], seed=diameter, **imaging
    )
    sections = result.detail.tree.sections
    points = result.detail.tree.lines.points[sections.reliable]
    assert (len(result.branches), result.findings) == (1, [])
    assert result.length_mm == pytest.approx(55, rel=0.01)
    assert np.sqrt(np.mean(KDTree(vessel.points).query(points)[0] ** 2)) < 0.03
    assert np.sqrt(np.mean((sections.diameter[sections.reliable] - diameter) ** 2)) < 0.03
    assert sections.circumference[sections.reliable].mean() == pytest.approx(np.pi * diameter, rel=0.01)


def test_elliptic_sections():
    share = lumen_share([replace(curved(40, 4, pitch=0), elongation=1.25)], FINE)
    (branch,) = analyze_vessels(angiogram(share, np.random.default_rng(0)), backend="cpu").branches
    assert (branch["max_diameter_mm"], branch["min_diameter_mm"]) == pytest.approx((5, 3.2), rel=0.03)


@pytest.mark.parametrize("percent", [75, 85])
@pytest.mark.parametrize("seed", range(3))
def test_a_tight_stenosis_stays_in_one_piece(percent, seed):
    _, result = analysed([narrowed(curved(50, 4), 25, percent, 8, seed / 2)], COARSE, seed)
    assert (len(result.branches), ndimage.label(result.mask(), np.ones((3, 3, 3)))[1]) == (1, 1)


@pytest.mark.parametrize("exponent", [2, 2.5, 3])
def test_junction_exponents_and_roots(exponent):
    vessels, result = analysed(branching(np.random.default_rng(1), 4, exponent, length=5), (0.4, 0.4, 0.4))
    assert (len(result.branches), result.findings) == (7, [])
    assert [law[name]["exponent"] for law in result.bifurcations for name in ("max", "min", "mean")] == pytest.approx(
        [exponent] * 9, abs=0.2
    )
    assert result.branches[0]["ends_mm"][0] == pytest.approx(vessels[0].points[0].tolist(), abs=2)
    tip = vessels[-1].points[-1]
    rerooted = analyze_vessels(result.scan, roots=[tip], backend="cpu")
    assert min(np.linalg.norm(branch["ends_mm"][0] - tip) for branch in rerooted.branches) < 2


@pytest.mark.parametrize(
    ("children", "parent", "case", "exponent", "residual"),
    [
        ((1, 1), 2 ** (1 / 3), "root", 3, 0),
        ((3, 4), 5, "root", 2, 0),
        ((1.2, 0.5), 1, "minimum", 1.5254, 0.6680),
        ((1, 0.5), 1, "none", None, None),
        ((1.5, 0.8), 1, "none", None, None),
        ((0.9999, 0.9999), 1, "root", 6931.1252, 0),
    ],
)
def test_murray(children, parent, case, exponent, residual):
    law = murray(parent, children)
    assert (law.case, law.exponent, law.residual) == (
        case,
        pytest.approx(exponent, abs=1e-4),
        pytest.approx(residual, abs=1e-4),
    )


def test_a_ring_keeps_its_loop():
    ring = curved(2 * np.pi * 9, 3, bend_mm=9, pitch=0)
    (branch,) = analysed([ring])[1].branches
    assert (branch["nodes"][0], branch["length_mm"]) == (branch["nodes"][1], pytest.approx(2 * np.pi * 9, rel=0.01))
    stem = curved(20, 3.5, bend_mm=1e4, pitch=0)
    result = analysed([ring, replace(stem, points=stem.points[:, [1, 0, 2]] + [0, 10, 0])])[1]
    assert len(result.branches) - len({node for branch in result.branches for node in branch["nodes"]}) + 1 == 1


@pytest.mark.parametrize("apart", [2.6, 3.0])
@pytest.mark.parametrize("how", ["kissing", "crossing", "alongside"])
def test_touching_vessels_make_no_finding(how, apart):
    first = curved(44, 3, bend_mm=40, pitch=0)
    moved = {
        "kissing": first.points * [1, -1, 1],
        "crossing": first.points[:, ::-1] * [1, -1, 1],
        "alongside": first.points,
    }[how]
    _, result = analysed(
        [first, replace(first, points=moved + np.roll([0, apart, 0], how == "alongside"))], (0.4, 0.4, 0.4)
    )
    assert result.findings == []


@pytest.mark.parametrize("touching", [False, True])
def test_bone_is_not_measured(touching):
    vessels, result = analysed(
        branching(np.random.default_rng(1), 4, 2.5, 1), (0.5, 0.5, 0.5), margin=2 if touching else 12, skull=True
    )
    lumen = result.detail.tree.image.position(result.detail.tree.lumen)
    assert KDTree(np.vstack([vessel.points for vessel in vessels])).query(lumen)[0].max() < 3
    assert result.length_mm > (0.6 if touching else 0.95) * sum(vessel.arc[-1] for vessel in vessels)


def test_dim_vessels_inside_brighter_scalp_with_blanked_air():
    share, rng = (
        lumen_share(branching(np.random.default_rng(2), 4, 2.5, 1), (0.5, 0.5, 0.5), 12),
        np.random.default_rng(0),
    )
    head = angiogram(share, rng, background=100, lumen=400, skull=True).voxels
    result = analyze_vessels(replace(share, voxels=np.where(head > 500, 330, head).clip(0)), backend="cpu")
    assert (len(result.branches), result.branches[0]["mean_diameter_mm"]) == (3, pytest.approx(4, abs=0.1))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda rng: np.zeros((30, 30, 30)), "empty"),
        (lambda rng: np.full((30, 30, 30), 7), "uniform"),
        (lambda rng: np.ones((1, 30, 30)), "single slice"),
        (lambda rng: rng.normal(100, 20, (60, 60, 60)), "no vessels"),
        (lambda rng: ndimage.gaussian_filter(rng.normal(100, 200, (60, 60, 60)), 2), "no vessels"),
        (lambda rng: np.pad(np.ones((20, 20, 20)), 8), "no vessels"),
        (lambda rng: angiogram(lumen_share([ball(np.zeros(3), 14)], (0.5, 0.5, 0.5)), rng).voxels, "no vessels"),
        (lambda rng: angiogram(Scan(np.zeros((70, 70, 70)), np.eye(4)), rng, skull=True).voxels, "no vessels"),
    ],
)
def test_volumes_without_vessels_are_refused(make, cause):
    with pytest.raises(RefusedError, match=cause):
        analyze_vessels(Scan(make(np.random.default_rng(0)), axial_affine(0.5)), backend="cpu")


def test_backends_storage_order_and_value_scale_change_nothing(cuda):
    _, result = analysed([narrowed(curved(40, 4), 20, 60, 8)], COARSE)
    scan = result.scan
    assert analyze_vessels(Scan(cuda.upload(scan.voxels), scan.affine), backend=cuda).findings == result.findings
    stored = Scan(
        scan.voxels[::-1].transpose(2, 0, 1),
        regrid(scan.affine, (len(scan.voxels) - 1, 0, 0), (-1, 1, 1))[:, [2, 0, 1, 3]],
    )
    other = analyze_vessels(stored, backend="cpu")
    assert other.findings == result.findings
    np.testing.assert_array_equal(other.mask(), result.mask()[::-1].transpose(2, 0, 1))
    scaled = analyze_vessels(replace(scan, voxels=scan.voxels * 1e-5), threshold=200e-5, backend="cpu")
    assert scaled.findings[0].figures == pytest.approx(result.findings[0].figures, abs=1)


def test_sparse_distance_transform_equals_scipys():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(14, 25, 31)), 2) > 0
    found = Voxels(np.flatnonzero(mask), mask.shape).depths(np.array([0.8, 0.4, 0.5]))
    np.testing.assert_allclose(
        found, ndimage.distance_transform_edt(np.pad(mask, 1), (0.8, 0.4, 0.5))[1:-1, 1:-1, 1:-1][mask], rtol=1e-5
    )
