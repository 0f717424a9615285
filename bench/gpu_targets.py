"""Holds the figures of `gpucad bench --backend cuda --peers --json FILE` against the targets for a GPU."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

SCAN_MS = 25
"""From array to scores, for any but the tenfold input."""
LABELLING_TIMES = 2
LABELLING_PEERS = {"cuCIM", "cupyx", "bkeccl"}


def verdicts(rows: list[dict[str, Any]]) -> Iterator[tuple[bool, str]]:
    for row in (row for row in rows if row["backend"] == "cuda" and not row["input"].startswith("10x ")):
        if row["job"] == "calcium, array to scores":
            milliseconds = 1000 * row["median_s"]
            yield milliseconds <= SCAN_MS, f"{row['input']}: {milliseconds:.1f} ms a scan, against {SCAN_MS}"
        elif row["job"] == "labelling with statistics" and row["who"] == "gpucad cuda":
            alike = (each for each in rows if all(each[key] == row[key] for key in ("job", "input", "backend")))
            times = {each["who"]: each.get("times_ours") for each in alike}
            for peer in sorted(LABELLING_PEERS):
                figure = f"takes {times[peer]:.1f} times as long" if times.get(peer) else "was not measured"
                yield (times.get(peer) or 0) >= LABELLING_TIMES, f"{row['input']}: labelling by {peer} {figure}"


def main(figures: Path) -> None:
    """Exits 1 if any is short, or was not measured."""
    found = list(verdicts(json.loads(figures.read_text(encoding="utf-8"))["rows"]))
    for is_met, text in found:
        print("met  " if is_met else "SHORT", text)
    raise typer.Exit(int(not found or not all(is_met for is_met, _ in found)))


if __name__ == "__main__":
    typer.run(main)
