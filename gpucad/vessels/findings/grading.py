"""How severe a stenosis is."""

from dataclasses import dataclass

import numpy as np

from gpucad.vessels.measure.profiles import Profile

RECOVERED = 0.92
MAX_TAPER = 1.25
"""Sides that differ by more are not one healthy taper, and the narrower is believed."""


@dataclass(frozen=True)
class Grade:
    throat: int
    rows: np.ndarray
    """The points from one shoulder to the other."""
    min_diameter_mm: float
    reference_diameter_mm: float
    proximal_mm: float
    distal_mm: float
    length_mm: float

    def percent(self, reference_mm: float) -> float:
        return 100 * (1 - self.min_diameter_mm / reference_mm)


def narrowing(offset_mm: np.ndarray, length_mm: np.ndarray | float, plateau: np.ndarray | float) -> np.ndarray:
    """1 in a lesion's throat and 0 beyond its ends, with cosine shoulders.

    `plateau` is the throat's share of the length.
    """
    return 0.5 + 0.5 * np.cos(np.pi * ((np.abs(2 * offset_mm / length_mm) - plateau) / (1 - plateau)).clip(0, 1))


def _healthy_side(profile: Profile, rows: np.ndarray, throat: int) -> tuple[int, float, float, bool]:
    """Going out along `rows`: the shoulder's place, the healthy diameter beyond it, where that is,
    and if in the same branch.
    """
    d, branch = profile.even[rows], profile.lines.branch
    own = (branch[rows] == branch[throat]) & (np.diff(rows, prepend=throat) != 0)
    # The branch speaks for itself if it has stopped widening by its end, or is already as wide as what follows.
    rise = d[own & profile.reliable[rows]] - profile.even[throat]
    levelled = (
        len(rise) > 3
        and rise.max() > 0.15 * profile.even[throat]
        and np.sum(rise > 0.9 * rise.max()) > max(3, 0.15 * len(rise))
    )
    goes_on = branch[rows[-1]] != branch[throat] and own.any()
    is_own = levelled or (goes_on and d[own].max() > max(0.9 * np.percentile(d, 75), 1.15 * profile.even[throat]))
    usable = own if is_own else np.ones(len(d), bool)
    risen = usable & (d > profile.even[throat] + 0.5 * (np.percentile(d[usable], 85) - profile.even[throat]))
    level = np.median(d[risen]) if risen.any() else d[usable].max()
    shoulder = int(np.argmax(d >= profile.even[throat] + RECOVERED * (level - profile.even[throat])))
    first = min(shoulder + shoulder // 4 + 1, int(usable.sum()) - 1)
    # Another lesion may follow, and is no part of the healthy side.
    beyond = (
        first
        + np.flatnonzero(d[first : int(usable.sum())] >= 0.95 * level)[: max(round(1.5 * level / profile.step_mm), 4)]
    )
    beyond = beyond if len(beyond) else np.array([shoulder])
    return shoulder, float(np.median(d[beyond])), float(beyond.mean() + 1), bool(is_own)


def _throat_area(s: np.ndarray, area: np.ndarray, length_mm: float, blur_mm: float) -> float:
    """The throat's relative area, without the shoulders that blur adds to it.

    The profile is matched to blurred lesions of many lengths and shapes. The match, unblurred, gives the area, and the
    measured throat corrects whatever the match got wrong there.
    """
    blur_mm = max(blur_mm, np.ptp(s) / 150)
    fine = np.arange(s.min() - 3 * blur_mm, s.max() + 3 * blur_mm, blur_mm / 1.5)
    kernel = np.exp(-0.5 * ((s[:, None] - fine) / blur_mm) ** 2)
    length, plateau, shift = (
        axis.reshape(-1, 1)
        for axis in np.meshgrid(
            length_mm * np.geomspace(0.45, 1.7, 16),
            (0, 0.15, 0.35, 0.6),
            (s[0] + s[-1]) / 2 * np.linspace(0, 1, 7)
            + np.linspace(-0.5, 0.5, 7) * np.copysign(s[1] - s[0], s[0] + s[-1]),
        )
    )
    shape = narrowing(fine - shift, length, plateau)
    once, twice = (power @ (kernel / kernel.sum(axis=1, keepdims=True)).T for power in (shape, shape**2))
    least = np.sqrt(area.min())
    depth = (1 - least * np.linspace(0.05, 1.4, 32))[:, None, None].astype(np.float32)
    model = (1 - 2 * depth * once.astype(np.float32) + depth**2 * twice.astype(np.float32)).clip(0)
    error = (np.sqrt(model) - np.sqrt(area)) ** 2 @ (1 / (np.sqrt(area) + 0.3) ** 2)
    # Several lesions can fit within the noise, and their mean is steadier than the best alone.
    weight = np.exp(-(error - error.min()) / max(3 * error.min() / len(s), 1e-6))
    matched = np.tensordot(weight, model, 2) / weight.sum()
    throat = (matched <= 1.1 * matched.min()) | (s == 0)
    return float(np.sum(weight * (1 - depth[..., 0]) ** 2) / weight.sum() + np.mean((area - matched)[throat]))


def grade(profile: Profile, throat: int, blur_mm: float, least_reference_mm: float = 0.0) -> Grade:
    """A vessel thinner than `least_reference_mm` is spared the correction for blur."""
    step, d = profile.step_mm, profile.even
    reach = round(max(24, 6 * profile.width[profile.lines.branch[throat]]) / step)
    up, down = profile.walk(np.array(throat), np.array(1), reach)
    (before, proximal, behind, own_up), (after, distal, ahead, own_down) = (
        _healthy_side(profile, rows, throat) for rows in (up, down)
    )
    reference = (proximal * ahead + distal * behind) / (ahead + behind)
    reference = min(reference, np.sqrt(MAX_TAPER) * min(proximal, distal))
    if own_up != own_down:  # Across a junction the vessel has another size.
        reference = min(proximal if own_up else distal, MAX_TAPER**2 * min(proximal, distal))
    rows = np.concatenate([up[: before + 1][::-1], [throat], down[: after + 1]])
    s, area = (np.arange(len(rows)) - before - 1) * step, (d[rows] / reference) ** 2
    length, least = (len(rows) - 1) * step, float(area.min())
    if least < 0.8 and len(rows) > 3 and reference >= least_reference_mm:
        least = max(_throat_area(s, area, length, blur_mm), 0.1 * least)
    return Grade(throat, rows, float(reference * np.sqrt(least)), float(reference), proximal, distal, length)
