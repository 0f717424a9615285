"""Each flag beside a like case that must not raise it."""

from dataclasses import replace

import numpy as np
import pytest

from gpucad import analyze_vessels
from gpucad.simulate.vessels import angiogram, curved, lumen_share, narrowed
from gpucad.vessels.model import shipped_model


def mask(vessels, voxel_mm=0.4):
    share = lumen_share(vessels, (voxel_mm,) * 3)
    return replace(share, voxels=share.voxels > 0.5)


def stenosis(percent):
    vessel = narrowed(curved(40, 4), 20, percent, 8)
    return angiogram(lumen_share([vessel], (0.8, 0.5, 0.5)), np.random.default_rng(0))


def flags(result):
    return {flag.code: flag.review for flag in result.flags}


@pytest.mark.parametrize(
    ("percent", "sureness", "expected"), [(60, 0.02, {"uncertain_finding": True}), (60, 1, {}), (35, 0.02, {})]
)
def test_only_a_finding_of_weight_that_is_in_doubt_is_uncertain(percent, sureness, expected):
    detectors = shipped_model().detectors
    hesitant = replace(detectors["throat"], sigmoid=tuple(sureness * each for each in detectors["throat"].sigmoid))
    model = replace(shipped_model(), detectors=detectors | {"throat": hesitant})
    result = analyze_vessels(stenosis(percent), model=model, backend="cpu")
    assert ([finding.kind for finding in result.findings], flags(result)) == (["stenosis"], expected)


@pytest.mark.parametrize(("gap_mm", "expected"), [(4, True), (12, None)])
def test_a_trunk_that_is_nearly_all_junction_has_few_reliable_sections(gap_mm, expected):
    trunk, twig = curved(40, 4, bend_mm=1e4, pitch=0), curved(6, 2.4, bend_mm=1e4, pitch=0)
    outwards = np.linalg.norm(twig.points - twig.points[0], axis=1)[:, None]
    mouths = trunk.points[(np.arange(2, 39, gap_mm) / 40 * (len(trunk.points) - 1)).astype(int)]
    twigs = [
        replace(twig, points=mouth + outwards * [0, np.cos(2.4 * k), np.sin(2.4 * k)]) for k, mouth in enumerate(mouths)
    ]
    assert flags(analyze_vessels(mask([trunk, *twigs]), backend="cpu")).get("few_reliable_sections") == expected


@pytest.mark.parametrize(("voxel_mm", "expected"), [(1.0, {"coarse_voxels": True}), (0.5, {})])
def test_coarse_voxels(voxel_mm, expected):
    assert flags(analyze_vessels(mask([curved(60, 2.5)], voxel_mm), backend="cpu")) == expected


@pytest.mark.parametrize(("percent", "expected"), [(85, {"bridged_gaps": False}), (40, {})])
def test_a_throat_too_faint_to_segment_is_a_bridged_gap(percent, expected):
    result = analyze_vessels(stenosis(percent), backend="cpu")
    assert (len(result.branches), flags(result)) == (1, expected)


def test_the_junction_where_a_ring_closes_is_on_a_loop():
    ring, straight = curved(2 * np.pi * 9, 3, bend_mm=9, pitch=0), curved(20, 3.5, bend_mm=1e4, pitch=0)
    inlet = replace(straight, points=straight.points[:, [1, 0, 2]] + [0, 10, 0])
    outlet = replace(inlet, points=inlet.points - [0, 38, 0], radius=0.7 * inlet.radius)
    junctions = analyze_vessels(mask([ring, inlet, outlet]), backend="cpu").bifurcations
    assert sorted((round(each["point_mm"][1] / 18), each["on_loop"]) for each in junctions) == [(-1, True), (0, False)]


def doubting(cut):
    """A model that gives every throat a probability of 0.3."""
    throat = replace(shipped_model().detectors["throat"], sigmoid=(0, np.log(0.3 / 0.7)))
    return replace(shipped_model(), detectors=shipped_model().detectors | {"throat": throat}, cuts={"throat": cut})


@pytest.mark.parametrize(
    ("percent", "cut", "found", "expected"),
    [(44, 0.1, 1, {"uncertain_finding": True}), (60, 0.35, 0, {"possible_finding": True}), (60, 0.6, 0, {})],
)
def test_an_unlikely_finding_and_a_near_miss_go_to_review(percent, cut, found, expected):
    result = analyze_vessels(stenosis(percent), model=doubting(cut), backend="cpu")
    assert (len(result.findings), flags(result)) == (found, expected)


@pytest.mark.parametrize(("name", "expected"), [("AN119", True), ("AN183", None)])
def test_a_sac_that_branches_leave_has_an_uncertain_measure(data, name, expected):
    result = analyze_vessels(data / f"vessels/intra/{name}.ply", backend="cpu")
    assert "saccular" in [finding.shape for finding in result.findings]
    assert flags(result).get("uncertain_measure") == expected
