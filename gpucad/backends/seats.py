"""Sharing the machine's GPUs among workers, whichever batch or cluster each belongs to.

A card has a number of seats, each a lock file. The operating system frees those of a process that dies.
"""

import getpass
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from gpucad.backends.cards import SEAT_BYTES, Card, NoSeat, Obstacle

DOOR_TIMEOUT_S = 120
"""Workers come in one at a time, and opening a context takes about a second."""


@dataclass(frozen=True)
class Seat:
    card: Card
    held: list[BaseFileLock]
    """Its own lock, and those of the seats that other programs' use of the card leaves no room for."""


def _lock(name: str) -> BaseFileLock:
    return FileLock(Path(tempfile.gettempdir()) / f"gpucad-{getpass.getuser()}-{name}.lock", thread_local=False)


def _taken(card: Card, number: int) -> BaseFileLock | None:
    lock = _lock(f"{card.uuid}-{number}")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _first_free(cards: list[Card], free_bytes: Callable[[Card], int]) -> Seat:
    for number in range(max(card.seats for card in cards)):
        for card in cards:
            if number < card.seats and (own := _taken(card, number)):
                beyond_room = range(number + max(free_bytes(card) // SEAT_BYTES, 1), card.seats)
                return Seat(card, [own, *filter(None, (_taken(card, other) for other in beyond_room))])
    raise NoSeat("other workers take up all the room on the GPUs")


def take_seat(cards: list[Card], free_bytes: Callable[[Card], int]) -> Seat:
    """A seat on the card that has the fewest workers. `free_bytes` may open a context on that card."""
    try:
        with _lock("door").acquire(timeout=DOOR_TIMEOUT_S):
            return _first_free(cards, free_bytes)
    except (OSError, KeyError) as error:
        raise Obstacle(f"workers cannot agree on their GPUs through the temporary folder ({error})") from None
