"""What lies well away from a part: the chest wall, the spine, and the kind of scan that it is in."""

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Array
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.landmarks import COURSE_ROWS
from gpucad.calcium.anatomy.pyramid import EVERY_HU, TISSUES, UNSEEN
from gpucad.calcium.volume.quality import Quality
from gpucad.learn.features import Columns

CELL_MM = 4
STEPS_MM = {"x": (-24, -13, 13, 24), "y": (-34, -24, -16, -9, 9, 18), "z": (-16, 16)}
"""Most look forwards, since skin or bone close in front says that a part is in the chest wall."""
OFFSETS_MM = np.vstack([np.outer(steps, way) for steps, way in zip(STEPS_MM.values(), np.eye(3), strict=True)])
FAR_NAMES = tuple(f"far_{axis}_{step:+d}" for axis, steps in STEPS_MM.items() for step in steps)
TONES = np.arcsinh(EVERY_HU / 120) * (EVERY_HU != UNSEEN)
SCAN_NAMES = ("log_smoothed_noise", "log_wide_noise", "steepness", "overshoot", "log_increment", "fat_on_courses")


def setting(centre: Array, anatomy: Anatomy, quality: Quality, backend: Backend) -> Columns:
    """`centre` is [4, n]: x, y, z and 1."""
    hu = anatomy.pyramid.levels[CELL_MM].around(
        backend.xp.ascontiguousarray(centre[:3].T), backend.constant(OFFSETS_MM)
    )
    lung, fat_or_lung, _ = TISSUES[anatomy.hu_at_landmarks[COURSE_ROWS]].mean(axis=0, dtype=np.float64)
    noise = np.log([quality.noise.smoothed_sd, quality.noise.wide_sd])
    of_scan = np.array([*noise, quality.steepness, quality.overshoot, np.log(quality.increment_mm), fat_or_lung - lung])
    return {FAR_NAMES: backend.constant(TONES).take(hu).T, SCAN_NAMES: backend.upload(of_scan[:, None]) * centre[3]}
