"""Each kernel's registers, stack and spills on an H100, as NVRTC compiles it. That needs no GPU."""

import sys
from pathlib import Path

from gpucad.backends.cuda_kernels import COMPILE_OPTIONS

ROOT = Path(__file__).parents[1]


def main() -> None:
    sys.path.append(str(ROOT / "tests"))
    from emulator.nvrtc import resources

    for path in sorted((ROOT / "kernels").glob("*.cu")):
        for kernel, usage in resources(path.read_text(), 90, COMPILE_OPTIONS).items():
            print(f"sm_90 {path.name} {kernel}", usage)


if __name__ == "__main__":
    main()
