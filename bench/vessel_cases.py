"""On real vessel trees: the lumen that the centrelines reach, and the time that classification adds."""

import time
from dataclasses import replace
from pathlib import Path

import typer

from gpucad import analyze_vessels
from gpucad.backends import get_backend
from gpucad.vessels.findings.detect import judge
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.model import shipped_model
from gpucad.vessels.tree import lumen_covered


def main(cases: list[Path]) -> None:
    cpu = get_backend("cpu")
    analyze_vessels(cases[0], backend=cpu)
    for path in cases:
        result = analyze_vessels(path, backend=cpu)
        whole, started = result.seconds.compute, time.perf_counter()
        evidence = Evidence.of(replace(result.detail.tree), shipped_model())
        judge(evidence, shipped_model(), cpu)
        judging = time.perf_counter() - started
        print(
            f"{path.name}: {whole:.2f} s, {lumen_covered(result.detail.tree):.1%} of the lumen reached, "
            f"classification adds {judging / (whole - judging):.0%}"
        )


if __name__ == "__main__":
    typer.run(main)
