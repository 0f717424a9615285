"""Murray's law at each bifurcation, and what it says of whole branches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.learn.features import Features
from gpucad.vessels.centreline.polylines import Lines


@dataclass(frozen=True)
class Exponent:
    exponent: float | None
    residual: float | None
    case: str
    """`root` where the law has a solution, `minimum` where it can only be approached, and `none` otherwise."""

    def to_json(self) -> dict[str, Any]:
        return {"exponent": self.exponent, "residual": self.residual, "case": self.case}


def murray(parent: float, children: Sequence[float]) -> Exponent:
    """The x > 0 that brings g(x) = sum((child / parent) ** x) - 1 nearest to 0 (Mualla et al., section 2.3).

    With every child narrower than the parent, g has one root. With a child wider, g has a minimum if the children's
    geometric mean is under the parent's. With a child just as wide and none wider, g falls for ever.

    >>> round(murray(5, [3, 4]).exponent, 9), murray(1, [1, 0.5]).case
    (2.0, 'none')
    """
    logs = [math.log(child / parent) for child in children if child > 0 and parent > 0]
    if len(logs) < max(len(children), 2) or abs(max(logs)) < 1e-12 or (max(logs) > 0 and sum(logs) >= 0):
        return Exponent(None, None, "none")
    order = int(max(logs) > 0)  # The derivative of g whose root is wanted.

    def g(x: float, n: int) -> float:
        return sum(a**n * math.exp(a * x) for a in logs) - (n == 0)

    low, high, sign = 0.0, 1.0, 1 if order else -1
    while sign * g(high, order) < 0:
        low, high = high, 2 * high
    x = (low + high) / 2
    for _ in range(100):  # Newton's steps, or a halving where one would leave the bracket.
        value = g(x, order)
        low, high = (x, high) if sign * value < 0 else (low, x)
        step = value / g(x, order + 1)
        if abs(step) < 1e-13 * x:
            break
        x = x - step if low < x - step < high else (low + high) / 2
    return Exponent(x, g(x, 0) if order else 0.0, "minimum" if order else "root")


@dataclass(frozen=True)
class Junction:
    point: np.ndarray
    parent: int
    children: list[int]
    on_loop: bool
    """Whether more than one branch, or none, leads to a root, so that the widest was taken for the parent."""

    def exponent(self, diameters: np.ndarray) -> Exponent:
        return murray(float(diameters[self.parent]), diameters[self.children].tolist())


def junctions_of(lines: Lines, width: np.ndarray) -> list[Junction]:
    meeting: dict[int, list[tuple[int, int]]] = {}
    for branch, side in np.argwhere(lines.degree > 2).tolist():
        meeting.setdefault(int(lines.nodes[branch, side]), []).append((branch, side))
    found = []
    for ends in meeting.values():
        parent = max(ends, key=lambda end: (end[1], width[end[0]]))
        children = [branch for branch, side in ends if (branch, side) != parent]
        found.append(
            Junction(lines.points[lines.ends[parent]], parent[0], children, sum(side for _, side in ends) != 1)
        )
    return found


def branch_features(junctions: list[Junction], diameter: np.ndarray, length: np.ndarray) -> Features:
    """Each branch against the bifurcations at its two ends. A side with no measured bifurcation is 0."""
    law_names = ("excess", "inverse_exponent", "residual")
    names = ["has_parent", "to_parent", "to_sibling", *(f"upper_{name}" for name in law_names)]
    names += ["has_children", "to_widest_child", *(f"lower_{name}" for name in law_names)]
    table = np.zeros((len(diameter), len(names)))
    for junction in junctions:
        parent, children = diameter[junction.parent], diameter[junction.children]
        if junction.on_loop or np.isnan(parent + children.sum()):
            continue
        law = junction.exponent(diameter)
        shared = (
            math.log(np.sum((children / parent) ** 3)) / 3,
            (law.case == "root") / max(law.exponent or 1, 0.5),
            1 if law.residual is None else law.residual,
        )
        table[junction.parent, 6:] = 1, math.log(parent / children.max()), *shared
        for i, child in enumerate(junction.children):
            table[child, :6] = (
                1,
                math.log(children[i] / parent),
                math.log(children[i] / np.delete(children, i).max()),
                *shared,
            )
    size = np.nan_to_num(diameter, nan=1)
    return Features.of(
        dict(zip(names, table.T, strict=True)) | {"log_slenderness": np.log((length / size).clip(0.5, 8))}
    )
