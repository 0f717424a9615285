"""Disease put into real trees: plaque of many shapes, fusiform widenings, and sacs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from gpucad import Scan
from gpucad.geometry import across, norm, quantile, unit
from gpucad.io.marks import Mark
from gpucad.io.meshes import Mesh
from gpucad.scan import transform
from gpucad.vessels.tree import Tree

GRADES, WIDENINGS = (30, 85), (1.65, 3.6)
MIN_VESSEL_MM, CLEARANCE_MM = 2.0, 8.0
AT_MOUTHS = 0.3
"""The share of stenoses that lie at a branch's mouth."""
CIRCLE = np.exp(2j * np.pi * np.arange(90) / 90)

PROFILES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cosine": lambda t: 0.5 + 0.5 * np.cos(np.pi * t),
    "peaked": lambda t: 1 - t,
    "boxy": lambda t: (3 - 3 * t).clip(0, 1),
    "throat in a plaque": lambda t: np.interp(t, [0, 0.25, 0.75, 1], [1, 0.55, 0.5, 0]),
    "lumpy": lambda t: (1 - t**2) * (0.85 + 0.15 * np.cos(9 * t)),
}
"""From the distance to the throat, 0 to 1, to the share of the full loss."""
SECTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "round": lambda z, loss: z * (1 - loss),
    "eccentric": lambda z, loss: z * (1 - loss) - 0.85 * loss,
    "oval": lambda z, loss: (z.real + 0.5) * (1 - loss) - 0.5 + 1j * z.imag * (1 - loss) ** 0.45,
    "slit": lambda z, loss: z.real * (1 - loss) + 1j * z.imag * (1 - loss) ** 0.15,
    "flat": lambda z, loss: (z - loss * z.real.clip(0)) * (1 - loss) ** 0.7 - 0.5 * loss,
    "crescent": lambda z, loss: (
        (z - loss * (z.real + 0.8 - 0.9 * z.imag**2).clip(0) * 0.9) * (1 - loss) ** 0.5 - 0.4 * loss
    ),
}
"""Where plaque pushes the wall: maps of the unit circle, in complex numbers, for a loss from 0 to 1."""


def _mark(point: np.ndarray, label: str, origin: str, extent_mm: float) -> Mark:
    """What was inserted travels in `origin`, so that validation can sort by it."""
    return Mark(tuple(point.tolist()), label, origin=origin, extent_mm=float(extent_mm))


def stenosis(point: np.ndarray, percent: float, length_mm: float, shape: str = "round") -> Mark:
    return _mark(point, "stenosis", f"{percent:.1f} {shape}", length_mm)


def aneurysm(point: np.ndarray, size_mm: float, shape: str) -> Mark:
    return _mark(point, "aneurysm", shape, size_mm)


def _clear_of(marks: list[Mark], point: np.ndarray, extent_mm: float) -> bool:
    return all(norm(point - mark.point_mm) > (extent_mm + (mark.extent_mm or 0)) / 2 + CLEARANCE_MM for mark in marks)


def _losses(shape: str, percents: np.ndarray) -> np.ndarray:
    """The loss at which a section's equal-area diameter is narrowed by each percentage."""
    tried = np.linspace(0, 0.995, 100)
    wall = SECTIONS[shape](CIRCLE, tried[:, None])
    area = np.sum((wall.conj() * np.roll(wall, -1, axis=1)).imag, axis=1).clip(0)
    return np.asarray(np.interp(percents, 100 * (1 - np.sqrt(area / area[0])), tried))


class Wall:
    """A surface's vertices, each with its place along and across the nearest centreline."""

    def __init__(self, mesh: Mesh, tree: Tree) -> None:
        self.mesh, self.tree, lines = replace(mesh, vertices=mesh.vertices.astype(float)), tree, tree.lines
        apart, near = KDTree(lines.points).query(mesh.vertices, 8)
        self.foot = near[np.arange(len(near)), (apart - lines.radius[near]).argmin(axis=1)]
        away = mesh.vertices - lines.points[self.foot]
        along = np.sum(away * lines.tangents[self.foot], axis=1)
        self.s, self.outward = lines.s[self.foot] + along, away - along[:, None] * lines.tangents[self.foot]

    def _site(self, row: int, before_mm: float, after_mm: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of a stretch, its vertices, and how far each is from its middle to its end."""
        lines = self.tree.lines
        offset = lines.s - lines.s[row]
        span = (lines.branch == lines.branch[row]) & (offset > -before_mm - 1) & (offset < after_mm + 1)
        mine = np.flatnonzero(span[self.foot])
        offset = self.s[mine] - lines.s[row]
        return span, mine, np.maximum(-offset / before_mm, offset / after_mm).clip(0, 1)

    def _sites(self, rng: np.random.Generator, at_mouth: bool) -> np.ndarray:
        lines, sections = self.tree.lines, self.tree.sections
        wide = sections.reliable & (sections.diameter >= MIN_VESSEL_MM) & (lines.to_tip > 3 * sections.diameter + 3)
        is_mouth = (lines.degree[lines.branch, 0] > 2) & (
            lines.s < lines.radius[lines.starts[lines.branch]] + sections.diameter
        )
        return rng.permutation(np.flatnonzero(wide & (is_mouth == at_mouth)))[:100]

    def _keeps_its_size(self, row: int, lesion_mm: np.ndarray) -> bool:
        """Whether the vessel beyond a lesion is about as wide as at its middle. If not, the grade would be untrue."""
        routes = self.tree.routes
        walk = routes.walk(np.array([row]), lesion_mm.max() + 3 * routes.diameter[row], 24)
        beyond = (walk.distance_mm > lesion_mm[:, None, None]) & walk.is_real
        return bool(
            np.all(quantile(routes.calibre[walk.rows], beyond, 0.5) >= max(0.8 * routes.diameter[row], MIN_VESSEL_MM))
        )

    def narrow(self, marks: list[Mark], rng: np.random.Generator) -> None:
        """Put one stenosis where there is room, and add its mark."""
        lines, sections, at_mouth = self.tree.lines, self.tree.sections, rng.random() < AT_MOUTHS
        for row in self._sites(rng, at_mouth):
            length = float(np.clip(sections.diameter[row] * np.exp(rng.uniform(0.2, 1.8)), 4, 24))
            before = min(length * rng.uniform(0.3, 0.7), lines.s[row] if at_mouth else np.inf)
            span, mine, far = self._site(row, before, length - before)
            has_room = lines.from_ends[row, 1] > length - before + (2 * sections.diameter[row] if at_mouth else 0)
            is_plain = np.mean(sections.is_round[span & (lines.s >= at_mouth * lines.s[row])]) > 0.85
            if not (has_room and is_plain and _clear_of(marks, lines.points[row], length)):
                continue
            if not self._keeps_its_size(row, np.array([before, length - before])):
                continue
            percent, shape, profile = rng.uniform(*GRADES), rng.choice(list(SECTIONS)), rng.choice(list(PROFILES))
            percent = min(percent, 62) if shape == "slit" else percent
            side, radius = unit(rng.normal(size=2) @ across(lines.tangents[row])), sections.diameter[row] / 2
            axes = np.array([side, np.cross(lines.tangents[row], side)])
            place = self.outward[mine] @ axes.T @ [1, 1j] / radius
            # What lies well outside the vessel is its parent's wall, and stays.
            pushed = SECTIONS[shape](place, _losses(shape, percent * PROFILES[profile](far))) - place
            pushed *= (2.2 - np.abs(place)).clip(0, 0.7) / 0.7
            self.mesh.vertices[mine] += radius * np.column_stack([pushed.real, pushed.imag]) @ axes
            marks.append(
                stenosis(lines.points[row], percent, length, f"{shape}, {profile}" + ", at a mouth" * at_mouth)
            )
            return

    def widen(self, marks: list[Mark], rng: np.random.Generator) -> None:
        """Put one fusiform aneurysm where there is room, and add its mark."""
        lines, sections = self.tree.lines, self.tree.sections
        for row in self._sites(rng, at_mouth=False):
            growth = float(np.exp(rng.uniform(*np.log(WIDENINGS))))
            size = growth * sections.diameter[row]
            length = size * rng.uniform(1.6, 4)
            span, mine, far = self._site(row, length / 2, length / 2)
            is_other = (lines.branch != lines.branch[row]) & (norm(lines.points - lines.points[row]) < 0.7 * size + 1)
            is_straight = norm(np.ptp(lines.points[span], axis=0)) > 0.75 * length
            if (
                sections.reliable[span].mean() > 0.8
                and is_straight
                and not is_other.any()
                and _clear_of(marks, lines.points[row], length)
            ):
                swell = (growth - 1) * PROFILES[rng.choice(["cosine", "lumpy", "boxy"])](far)
                lean = (
                    rng.uniform(0, 0.5)
                    * sections.diameter[row]
                    / 2
                    * unit(rng.normal(size=2) @ across(lines.tangents[row]))
                )
                self.mesh.vertices[mine] += swell[:, None] * (self.outward[mine] + lean)
                marks.append(aneurysm(lines.points[row], length, "fusiform"))
                return


def add_ball(share: Scan, centre: np.ndarray, axes_mm: np.ndarray, *, is_hollow: bool = False) -> None:
    """Add an ellipsoid, whose half axes are the rows of `axes_mm`, to a volume of shares. Or take it away."""
    radii = norm(axes_mm)
    middle, reach = transform(np.linalg.inv(share.affine), centre).astype(int), np.ceil(radii.max() / share.spacing_mm)
    low, high = ((middle + side * (reach.astype(int) + 2)).clip(0, share.voxels.shape) for side in (-1, 1))
    away = transform(share.affine, np.moveaxis(np.indices(high - low), 0, -1) + low) - centre
    depth = (1 - norm(away @ (axes_mm / radii[:, None] ** 2).T)) * radii.mean()
    box, inside = share.voxels[tuple(map(slice, low, high))], (0.5 + depth / share.spacing_mm.mean()).clip(0, 1)
    box[...] = np.minimum(box, 1 - inside) if is_hollow else np.maximum(box, inside)


def _grow(
    share: Scan, foot: np.ndarray, centre: np.ndarray, radius: float, parent: float, rng: np.random.Generator
) -> None:
    """Round, long, flat or pointed; on a neck or a stalk, and perhaps with lobes, a twig or a hollow."""
    outward = unit(centre - foot)
    axes = np.vstack([outward, across(outward)])
    tilted = unit(outward + 0.5 * rng.normal(size=3))
    sizes = radius * np.exp(rng.normal([0.15, 0, -0.1], [0.2, 0.15, 0.2]))
    add_ball(share, centre, np.vstack([tilted, across(tilted)]) * sizes[:, None])
    neck = max(min(radius, parent) * rng.uniform(0.55, 1.1), 0.8)
    add_ball(share, (foot + centre) / 2, axes * np.array([[max(0.75 * norm(centre - foot), neck)], [neck], [neck]]))
    if rng.random() < 0.25:
        add_ball(share, centre + 0.7 * radius * tilted, axes * radius * [[0.9], [0.55], [0.55]])
    for _ in range(rng.poisson(0.7)):
        add_ball(
            share, centre + 0.8 * radius * unit(outward + rng.normal(size=3)), axes * radius * rng.uniform(0.35, 0.7)
        )
    if rng.random() < 0.25:
        way = unit(rng.normal(size=3) - 0.3 * outward)
        add_ball(share, centre + (radius + 3) * way, np.vstack([8 * way, rng.uniform(0.4, 0.7) * across(way)]))
    if radius > 1.8 and rng.random() < 0.2:
        hollow = centre + rng.uniform(0.2, 0.5) * radius * unit(outward + rng.normal(size=3))
        add_ball(share, hollow, axes * radius * rng.uniform(0.5, 0.7), is_hollow=True)


def add_sac(share: Scan, tree: Tree, marks: list[Mark], rng: np.random.Generator) -> None:
    """Grow a sac from the wall where there is room, most often in a fork, and add its mark."""
    lines, routes = tree.lines, tree.routes
    is_fork = np.zeros(len(lines.radius), bool)
    is_fork[lines.ends[lines.degree > 2]] = True
    goes_through = routes.throughness.reshape(-1, 2).min(axis=1)[lines.branch] >= 1
    weight = (lines.radius > 0.8) * goes_through * (lines.to_tip > 8) * (1 + 25.0 * is_fork) * lines.radius
    for row in rng.choice(len(weight), 60, p=weight / weight.sum()) if weight.any() else ():
        radius = max(np.exp(rng.uniform(np.log(1.1), np.log(rng.choice([2.5, 6])))), 0.6 * lines.radius[row])
        near = norm(lines.points - lines.points[row]) < 3 * lines.radius[row] + 2
        ways = unit(rng.normal(size=(12, 3)))
        outward = ways[(ways @ unit(lines.points[near] - lines.points[row]).T).max(axis=1).argmin()]
        centre = (
            lines.points[row]
            + (
                lines.radius[row]
                + max(rng.uniform(0, 1.2) * radius, 2.2 - radius)
                + rng.choice([0, 0, 0, rng.uniform(0.5, 2.5)])
            )
            * outward
        )
        touches = norm(lines.points - centre) - lines.radius < radius + 0.3
        is_crowded = np.any(touches & (norm(lines.points - lines.points[row]) > radius + 2))
        if not is_crowded and _clear_of(marks, centre, 2 * radius):
            _grow(share, lines.points[row], centre, radius, lines.radius[row], rng)
            marks.append(aneurysm(centre, 2.4 * radius, "saccular"))
            return
