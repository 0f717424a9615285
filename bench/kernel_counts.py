"""What can be known of the CUDA backend's cost with no GPU: its traffic under emulation, and its kernels' registers."""

import sys
from importlib.resources import files
from pathlib import Path

from gpucad import analyze_vessels, score_calcium
from gpucad.backends.cuda import COMPILE_OPTIONS
from gpucad.bench.jobs import simulated_angiogram, simulated_chest


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from emulator import emulated_backend
    from emulator.arrays import COUNTS
    from emulator.nvrtc import resources

    for name, work, scan in (
        ("calcium", score_calcium, simulated_chest("usual")),
        ("vessels", analyze_vessels, simulated_angiogram("usual")),
    ):
        COUNTS.clear()
        work(scan, backend=emulated_backend())
        print(name, dict(sorted(COUNTS.items())))
    for path in sorted(files("gpucad.kernels").iterdir(), key=lambda path: path.name):
        if path.name.endswith(".cu"):
            for kernel, usage in resources(path.read_text(), 90, COMPILE_OPTIONS).items():
                print(f"sm_90 {path.name} {kernel}", usage)


if __name__ == "__main__":
    main()
