"""Simulated vessels for training: sizes and shapes that the real trees, nearly all cerebral, lack."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from gpucad import Scan
from gpucad.geometry import across, unit
from gpucad.io.marks import Mark
from gpucad.simulate.vessels import Vessel, ball, branching, curved, lumen_share, narrowed, narrowing, oblique
from training.lesions import GRADES, aneurysm, stenosis
from training.trees import as_angiogram, as_mask, as_surface, enlarged

STATES = ("healthy", "phantom", "forked", "touching", "phantom", "beaded", "trunk", "phantom", "beaded", "forked")
"""In turn. A `trunk` is a healthy aorta with thin branches, a `beaded` vessel has fusiform aneurysms, and a `forked`
one has plaque through its bifurcation.
"""


def _tubes(diameter: float, rng: np.random.Generator) -> list[Vessel]:
    if rng.random() < 0.45:
        length = rng.uniform(45, 55) + 5 * diameter
        return [curved(length, diameter, diameter * rng.uniform(0.6, 1), rng.uniform(10 + 2 * diameter, 70))]
    exponent, generations = rng.uniform(2, 3.2), int(rng.integers(1, 3))
    return branching(rng, max(diameter, 3), exponent, generations, rng.uniform(0, 0.15), rng.uniform(4, 7))


def _touching(diameter: float, rng: np.random.Generator) -> list[Vessel]:
    """One vessel crosses the other, or runs beside it."""
    first = curved(50, diameter, bend_mm=rng.uniform(25, 90), pitch=0)
    turn = Rotation.from_euler("z", rng.choice([0, 0, rng.uniform(0, 180)]), degrees=True).as_matrix()
    second = replace(first, radius=first.radius * rng.uniform(0.6, 1)).turned(turn)
    apart = (first.radius[0] + second.radius[0]) * rng.uniform(0.75, 1.08)
    return [first, replace(second, points=second.points + np.array([0, 0, apart]))]


def _leaving(trunk: Vessel, at_mm: float, branch: Vessel, rng: np.random.Generator) -> Vessel:
    heading = unit(trunk.at(at_mm + 1) - trunk.at(at_mm))
    outward = unit(unit(rng.normal(size=2) @ across(heading)) + rng.uniform(-0.3, 0.8) * heading)
    turn = Rotation.align_vectors([outward], [branch.at(3) - branch.points[0]])[0]
    return replace(branch, points=turn.apply(branch.points - branch.points[0]) + trunk.at(at_mm))


def _trunk(rng: np.random.Generator) -> list[Vessel]:
    """With a root of three sinuses, or a bulb, or neither; and branches both long and cut short."""
    diameter, kind = rng.uniform(8, 15), rng.random()
    trunk = curved(
        diameter * np.exp(rng.uniform(0.3, 1.8)),
        diameter,
        diameter * rng.uniform(0.7, 1),
        diameter * rng.uniform(1.5, 6),
    )
    vessels = [narrowed(trunk, trunk.arc[-1] / 2, -rng.uniform(10, 30), 2 * diameter) if kind > 0.7 else trunk]
    if kind < 0.6:
        sides = across(unit(trunk.at(1) - trunk.points[0]))
        for angle in np.arange(3) * 2 * np.pi / 3:
            vessels.append(
                ball(
                    trunk.points[0] + 0.28 * diameter * np.array([np.cos(angle), np.sin(angle)]) @ sides,
                    diameter * rng.uniform(0.62, 0.8),
                )
            )
    ostia = diameter * (rng.uniform(0.05, 0.7) + rng.uniform(0, 0.15, 2))
    for k, at in enumerate((*ostia, *rng.uniform(1, trunk.arc[-1] - 2, rng.integers(0, 4)))):
        width = max(diameter * rng.uniform(0.1, 0.2 if k < len(ostia) else 0.55), 1.4)
        length = diameter / 2 + (25 if k < len(ostia) else width * rng.uniform(1, 6))
        vessels.append(_leaving(trunk, at, curved(length, width, 0.85 * width, rng.uniform(15, 40)), rng))
    return vessels


def _beaded(diameter: float, rng: np.random.Generator, marks: list[Mark]) -> list[Vessel]:
    """Up to three lumpy widenings that may give off branches, in a vessel that may have just left a far wider one."""
    sizes = diameter * np.exp(rng.uniform(np.log(1.65), np.log(6), rng.integers(1, 4)))
    lengths, from_trunk = sizes * np.exp(rng.uniform(0.3, 1.6, len(sizes))), rng.random() < 0.5
    gaps = diameter * np.append(rng.uniform(1, 3) if from_trunk else 6, rng.uniform(0, 3, len(sizes) - 1))
    trunk = curved(3 * sizes.max(), 1.6 * sizes.max(), bend_mm=20 * sizes.max())
    middles = from_trunk * trunk.radius[0] + np.cumsum(gaps + lengths) - lengths / 2
    length = middles[-1] + lengths[-1] / 2 + diameter * rng.uniform(5, 12)
    vessel = curved(length, diameter * rng.uniform(1, 1.3), diameter * 0.85, max(length * rng.uniform(0.3, 2), 10))
    vessel = _leaving(trunk, trunk.arc[-1] / 2, vessel, rng)
    arc, radius, others = vessel.arc, vessel.radius, [trunk] * from_trunk
    for middle, size, extent in zip(middles, sizes, lengths, strict=True):
        marks.append(aneurysm(vessel.at(middle), extent, "fusiform"))
        lumps = 1 - rng.uniform(0, 0.2) * (1 + np.sin(arc / size * rng.uniform(2, 6) + rng.uniform(0, 6)))
        radius = radius + (size - diameter) / 2 * lumps * narrowing(arc - middle, extent, rng.uniform(0, 0.7))
        for at in middle + extent * rng.uniform(-0.3, 0.3, rng.poisson(0.7)):
            others.append(_leaving(vessel, at, curved(size / 2 + 18, diameter * rng.uniform(0.7, 1)), rng))
    return [replace(vessel, radius=radius), *others]


def _forked(rng: np.random.Generator, marks: list[Mark]) -> list[Vessel]:
    """As in the neck: plaque at or near both mouths, perhaps in the parent too, and uneven walls beyond."""
    parent, *children = branching(rng, rng.uniform(4.5, 8), rng.uniform(2, 3), 1, 0, rng.uniform(4.5, 7))
    vessels = [narrowed(parent, parent.arc[-1] - 1, rng.uniform(-15, 24), 8 * parent.radius[-1])]
    for child in children:
        width = 2 * child.radius[0]
        child = narrowed(child, width * rng.uniform(2, 4), rng.uniform(-25, 12), 3 * width)
        if rng.random() < 0.75:
            at, percent = parent.radius[-1] * 1.5 + width * rng.uniform(0, 1.3), rng.uniform(*GRADES)
            length = min(width * rng.uniform(1.3, 5), 2.6 * at)
            child = narrowed(child, at, percent, length, rng.uniform(-1, 1), rng.choice([0, 0, 0.2]))
            marks.append(stenosis(child.at(at), percent, length))
        vessels.append(replace(child, elongation=rng.uniform(1, 1.15)))
    return vessels


def _diseased(tubes: list[Vessel], rng: np.random.Generator, marks: list[Mark]) -> list[Vessel]:
    sacs = []
    for i, tube in enumerate(list(tubes)):
        width, chance, at = 2 * tube.radius.mean(), rng.random(), tube.arc[-1] * rng.uniform(0.42, 0.58)
        length = min(max(width * np.exp(rng.uniform(0, 1.7)), 3.5), 0.55 * tube.arc[-1], 25)
        if chance < 0.55 and width >= 2:
            percent = rng.uniform(GRADES[0] - 3, GRADES[1])
            tubes[i] = narrowed(tube, at, percent, length, rng.choice([0, 0.5, 1]), rng.choice([0, 0, 0.2, 0.5]))
            marks.append(stenosis(tubes[i].points[np.searchsorted(tube.arc, at)], percent, length))
        elif chance < 0.63 and width >= 2:
            length = min(width * rng.uniform(2.5, 5), 0.7 * tube.arc[-1])
            tubes[i] = narrowed(tube, at, -rng.uniform(65, 150), length)
            marks.append(aneurysm(tube.at(at), length, "fusiform"))
        elif 0.63 <= chance < 0.9 and width >= 1.8:
            size = max(width * rng.uniform(0.7, 2.4), 2.8)
            foot, outward = tube.at(at), unit(rng.normal(size=2) @ across(unit(tube.at(at + 1) - tube.at(at))))
            if 2 * i + 1 < len(tubes) and rng.random() < 0.6:
                foot, outward = tube.points[-1], unit(tube.points[-1] - tube.points[-20])
            sacs.append(ball(foot + (width / 2 + rng.uniform(0.1, 0.45) * size) * outward, size))
            marks.append(aneurysm(sacs[-1].points[0], size, "saccular"))
    return [*tubes, *sacs]


def phantom(rng: np.random.Generator, state: str) -> tuple[Scan, list[Mark]]:
    """Vessels 2 to 8 mm wide that taper and bend, in one of `STATES`. Some are then scaled up to the aorta's size."""
    diameter = float(np.exp(rng.uniform(np.log(2), np.log(8))))
    marks: list[Mark] = []
    voxel = max(0.3, diameter / 13)
    if state == "beaded":
        vessels, voxel = _beaded(2.0, rng, marks), rng.uniform(0.45, 0.75)
    elif state == "forked":
        vessels, voxel = _forked(rng, marks), rng.uniform(0.3, 0.45)
    elif state == "trunk":
        vessels, voxel = oblique(_trunk(rng), rng), rng.uniform(0.35, 0.5)
    else:
        vessels = oblique(_touching(diameter, rng) if state == "touching" else _tubes(diameter, rng), rng)
        if rng.random() < 0.3:
            vessels = [replace(vessel, flat_ends=(False, False)) for vessel in vessels]
    if state == "phantom":
        vessels = _diseased(vessels, rng, marks)
    is_anatomy = state in ("beaded", "trunk", "forked")
    is_coarse = not is_anatomy and diameter > 3 and rng.random() < 0.45
    share = lumen_share(vessels, (0.8, 0.5, 0.5) if is_coarse else (voxel,) * 3, margin_mm=2.5)
    form = rng.choice(["surface", "mask", "volume"], p=(0.5, 0.25, 0.25) if is_anatomy else (0, 0.2, 0.8))
    scan = as_surface(share) if form == "surface" else as_mask(share) if form == "mask" else as_angiogram(share, rng)
    return enlarged(scan, marks, rng.uniform(1, 3) if rng.random() < (0.6 if is_anatomy else 0.2) else 1)
