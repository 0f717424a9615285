"""Connected objects above the threshold, freed from the noise that joins them in noisy scans."""

from dataclasses import dataclass, replace

import numpy as np

from gpucad.backends.tables import HU, Array, Labels, Runs, Statistics
from gpucad.calcium.scoring import Rule
from gpucad.calcium.volume.search_box import Noise, Region, slide

NOISY_WITHIN_SD = 3.5
"""A scan is noisy when the threshold is fewer standard deviations than this above blood."""
CORE_SD, CORE_BELOW_THRESHOLD_HU = 3.5, 45
PEAK_SD = 3.6
SPRAWL_MM3, SPRAWL_SHARE = 40.0, 0.3
LESION_LIMIT_MM3 = 1387.0
"""Išgum's size limit."""


@dataclass(frozen=True)
class Objects(Labels):
    statistics: Statistics
    plausible: np.ndarray
    """Whether an object would score, and stands out from the noise."""


def _label(region: Region, volume: Array, rule: Rule) -> tuple[Runs, Objects]:
    backend = region.backend
    runs = backend.label(volume, rule.threshold_hu)
    pieces, objects = backend.statistics(volume, runs)
    labels, piece_object = Labels.of(runs, backend.to_host), backend.to_host(runs.piece_object)
    scores = np.zeros(runs.objects, bool)
    scores[piece_object[rule.counts(pieces, region.slabs.pixel_mm2)]] = True
    return runs, Objects(labels.start, labels.stop, labels.owner, labels.objects, objects, scores)


def is_noisy(noise: Noise, rule: Rule) -> bool:
    return rule.threshold_hu - noise.blood_hu < NOISY_WITHIN_SD * noise.sd


def find_objects(region: Region, noise: Noise, rule: Rule) -> Objects:
    """Label the region. In a noisy scan, an object that sprawls far from any core is regrown from its cores alone.

    A core is a voxel that is still bright in the smoothed image. Compact objects keep every voxel.
    """
    runs, plain = _label(region, region.hu, rule)
    if not is_noisy(noise, rule):
        return plain
    xp, voxel_mm3 = region.backend.xp, region.slabs.voxel_mm3
    core = region.smooth >= int(
        max(rule.threshold_hu - CORE_BELOW_THRESHOLD_HU, noise.blood_hu + CORE_SD * noise.smoothed_sd)
    )
    near = slide(core, tuple(pixels + 1 for pixels in region.reach), xp.logical_or)
    count = plain.statistics.count
    stray = region.backend.statistics((~near).astype(np.int16), runs)[1].table[HU]
    sprawls = (stray * voxel_mm3 > SPRAWL_MM3) & (
        (stray > SPRAWL_SHARE * count) | (count * voxel_mm3 > LESION_LIMIT_MM3)
    )

    _, regrown = _label(region, region.hu * near, rule)
    from_sprawl = sprawls[plain.at(regrown.statistics.peak_index)]
    owner = np.concatenate([plain.owner, regrown.owner + len(count)])
    start, stop = np.concatenate([plain.start, regrown.start]), np.concatenate([plain.stop, regrown.stop])
    kept = np.concatenate([~sprawls, from_sprawl])
    order = np.flatnonzero(kept[owner])
    order = order[np.argsort(start[order], kind="stable")]
    statistics = Statistics(np.hstack([plain.statistics.table, regrown.statistics.table]))
    merged = Objects(
        start[order],
        stop[order],
        owner[order],
        len(kept),
        statistics,
        np.concatenate([plain.plausible, regrown.plausible]),
    )
    cored = np.zeros(len(kept) + 1, bool)
    cored[merged.at(region.backend.to_host(xp.flatnonzero(core)))] = True
    stands_out = cored[:-1] | (statistics.peak_hu >= noise.blood_hu + PEAK_SD * noise.sd)
    return replace(merged, plausible=merged.plausible & stands_out & kept)
