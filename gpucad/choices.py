"""The words that options choose among. The command line reads this at start-up, so it imports nothing heavy."""

from enum import StrEnum


class BackendName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


class Strategy(StrEnum):
    """How a calcium detector is trained."""

    network = "network"
    nearest = "1nn"
    selected_nearest = "sffs-1nn"
    two_stage_knn = "two-stage-knn"
    two_stage_svm = "two-stage-svm"
    linear = "ldc"
    quadratic = "qdc"


class FeatureSet(StrEnum):
    """`paper` keeps to Išgum's 64 features for calcium, and to Mualla's five for stenoses."""

    ours = "ours"
    paper = "paper"


class Kernel(StrEnum):
    rbf = "rbf"
    linear = "linear"


class VolumeKind(StrEnum):
    volume = "volume"
    mask = "mask"


class Unit(StrEnum):
    mm = "mm"
    cm = "cm"
    m = "m"
