"""The machine's GPUs: what they are, and how many processes each can hold. Nothing here opens a CUDA context."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

SEAT_BYTES = 2 << 30
"""Kept for each worker: room for a CUDA context with cuBLAS, and for a 600-slice chest with its working copies."""
MAX_SEATS = 16
"""Processes take turns on a card, so more of them would gain nothing."""
EXCLUSIVE_PROCESS = 3
"""The compute mode in which a card admits one process."""


class Obstacle(Exception):
    """Why no GPU can be used, as a clause."""


class NoCard(Obstacle):
    """There is none for this process, so that using the CPU needs no remark."""


class NoRoom(Obstacle):
    """There may be later."""


class NoSeat(NoCard, NoRoom):
    """Other workers have them all."""


@dataclass(frozen=True)
class Card:
    number: int
    name: str
    uuid: str
    """The same in every process, whichever cards each is shown."""
    capability: tuple[int, int]
    seats: int


def import_cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        if error.name == "cupy":
            cause = "CuPy is not installed (it comes with gpucad's cuda12 and cuda13 extras)"
            raise NoCard(cause) from None
        raise Obstacle("CuPy is installed but does not load; check that it matches the CUDA version") from None
    except OSError as error:
        raise Obstacle(f"CuPy does not load ({error}); CUPY_CACHE_DIR must be a folder that it can write to") from None


def _card(number: int, facts: dict[str, Any]) -> Card:
    seats = 1 if facts["computeMode"] == EXCLUSIVE_PROCESS else facts["totalGlobalMem"] // SEAT_BYTES
    capability = facts["major"], facts["minor"]
    return Card(number, facts["name"].decode(), facts["uuid"][:16].hex(), capability, min(max(seats, 1), MAX_SEATS))


def usable_cards(cupy: Any) -> list[Card]:
    """The cards that the installed CUDA can compile for. Raises `Obstacle` if there is none."""
    runtime = cupy.cuda.runtime
    try:
        cards = [_card(number, runtime.getDeviceProperties(number)) for number in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        raise NoCard(f"CuPy finds no usable GPU ({error})") from None
    if not cards:
        raise NoCard("CuPy finds no GPU")
    try:
        oldest = divmod(min(cupy.cuda.nvrtc.getSupportedArchs()), 10)
    except (RuntimeError, OSError) as error:
        raise Obstacle(f"CUDA's compiler, NVRTC, does not load ({error})") from None
    if new_enough := [card for card in cards if card.capability >= oldest]:
        return new_enough
    has, needs = (f"{major}.{minor}" for major, minor in (cards[0].capability, oldest))
    raise Obstacle(f"the {cards[0].name} is too old: its compute capability is {has}, and this CUDA needs {needs}")
