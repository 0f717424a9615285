"""Each box feature's lowest correlation with its Gaussian derivative, at the candidates of the given scans."""

from pathlib import Path

import numpy as np
import typer

from gpucad import read_scan
from gpucad.bench.derivatives import correlations
from gpucad.calcium.features.derivatives import ORDERS_ZYX, SCALES


def main(scans: list[Path]) -> None:
    found = [correlations(read_scan(path)) for path in scans]
    for name in ORDERS_ZYX:
        print(f"| {name} |", *(f"{np.min([each[f'{name}_{scale}'] for each in found]):.3f} |" for scale in SCALES))


if __name__ == "__main__":
    typer.run(main)
