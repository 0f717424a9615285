"""The errors that users meet."""

from collections.abc import Iterator
from contextlib import contextmanager


class RefusedError(ValueError):
    """Input that cannot be used. The message gives the cause and what to do."""


class WriteError(RefusedError):
    """An output cannot be written. The input is not at fault, so trying again can help."""


class BackendError(RuntimeError):
    """The backend that was asked for cannot run here."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source` in front of any refusal raised inside that does not yet name it."""
    try:
        yield
    except RefusedError as error:
        if isinstance(error, WriteError) or str(error).startswith(str(source)):
            raise
        raise RefusedError(f"{source}: {error}") from None
