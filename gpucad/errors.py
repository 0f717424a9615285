"""The errors that users meet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class RefusedError(ValueError):
    """Input that cannot be used. The message gives the cause and what to do."""


class RowsError(RefusedError):
    """Faults in a table's rows. The message has a line for each."""


class WriteError(RefusedError):
    """An output cannot be written. The input is not at fault, so trying again can help."""


class IncompleteError(WriteError):
    """An output could not be made from this input. The others were written."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class AccessError(RefusedError):
    """The system withholds a file's bytes, for a permission or a lost mount. Trying again can help."""

    @classmethod
    def of(cls, error: OSError, what: str = "it") -> "AccessError":
        return cls(f"{what} cannot be read ({error.strerror or error}). Make it readable, and try again.")


class BackendError(RuntimeError):
    """The backend that was asked for cannot run here."""


def check_version(stored: object, current: int) -> int:
    """A stored file's format version, if this release can open it. It opens every version up to its own."""
    if not isinstance(stored, int) or stored < 1:
        raise RefusedError(
            f"its format version is {stored!r}, which no release wrote, so it is damaged. Copy it again."
        )
    if stored > current:
        raise RefusedError(f"its format version is {stored}, and this release knows up to {current}. Upgrade gpucad.")
    return stored


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source` in front of any refusal raised inside that does not yet name it."""
    try:
        yield
    except RefusedError as error:
        if isinstance(error, WriteError) or str(error).startswith(str(source)):
            raise
        raise type(error)(f"{source}: {error}") from None
