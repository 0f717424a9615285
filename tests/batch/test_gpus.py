"""Batches on emulated cards, which leave a file for each context that is opened."""

import json
import os
from collections import Counter

import h5py
import pytest

from gpucad.backends.cards import SEAT_BYTES
from gpucad.simulate.chest import simulate_chest


@pytest.fixture(scope="module")
def archive(tmp_path_factory, write_nifti):
    root, scan = tmp_path_factory.mktemp("archive"), simulate_chest(1, (46, 128, 128), field_mm=210)[0]
    for number in range(6):
        write_nifti(scan, root / f"{number}.nii.gz")
    return root


@pytest.fixture
def contexts(tmp_path):
    (tmp_path / "contexts").mkdir()
    return tmp_path / "contexts"


def by_card(contexts):
    assert not list(contexts.glob(f"*-{os.getpid()}")), "the batch's own process opened a context"
    return Counter(path.name.split("-")[0] for path in contexts.iterdir())


def backends_in(out):
    with h5py.File(out / "cohort.h5") as store:
        assert len(set(store["scores/agatston"][:])) == 1 and not any(
            b"gpu" in flags for flags in store["scores/flags"]
        )
        return {json.loads(row)["backend"] for row in store["provenance"]}


@pytest.mark.parametrize(
    ("card", "asked", "used"),
    [
        ({"memory": SEAT_BYTES}, "auto", {"cuda", "cpu"}),
        ({"free": SEAT_BYTES}, "auto", {"cuda", "cpu"}),
        ({"free": SEAT_BYTES}, "cuda", {"cuda"}),
        ({"compute_mode": 3}, "cuda", {"cuda"}),
    ],
)
def test_a_card_gets_no_more_contexts_than_it_holds(machine, cli, archive, contexts, tmp_path, card, asked, used):
    machine(**card, contexts=str(contexts))
    status, out, error = cli("batch", "calcium", archive, "-o", tmp_path, "--workers", 3, "--backend", asked)
    assert (status, "Backend: cuda" in out) == (0, True), error
    assert by_card(contexts) == {"0": 2}  # The process that proved the card, and after it one worker.
    assert backends_in(tmp_path) == used


def test_a_full_card_gives_one_message_or_the_cpu(machine, cli, archive, tmp_path):
    machine(free=0)
    status, _, error = cli("batch", "calcium", archive, "-o", tmp_path, "--backend", "cuda")
    assert (status, error.count("\n"), "is full" in error) == (2, 1, True)
    status, out, _ = cli("batch", "calcium", archive, "-o", tmp_path)
    assert (status, "Backend: cpu" in out, "is full" in out) == (0, True, True)


def test_dask_workers_of_one_thread_spread_over_the_cards(machine, cli, archive, contexts, tmp_path, dask_cluster):
    machine(cards=2, contexts=str(contexts))
    with dask_cluster(tmp_path) as scheduler:
        assert cli("batch", "calcium", archive, "-o", tmp_path, "--scheduler", scheduler, "--backend", "cuda")[0] == 0
    assert by_card(contexts) == {"0": 1, "1": 1}
    assert backends_in(tmp_path) == {"cuda"}
