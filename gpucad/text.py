"""Text from tags and file names, made safe to show."""

import re

_UNPRINTABLE = re.compile(
    "["
    r"\x00-\x1f\x7f-\x9f"  # C0 controls, DEL and C1 controls, which move a cursor or end a row
    r"\u2028\u2029"  # Line and paragraph separators
    r"\u202a-\u202e\u2066-\u2069"  # Bidirectional embeddings, overrides and isolates, which reorder what follows
    r"\ud800-\udfff"  # Lone surrogates: the bytes of a path that are not UTF-8, which no stream can encode
    "]"
)


def printable(text: str) -> str:
    r"""`text` on one line, with what would act on a terminal or a table shown as Python's escapes.

    Backslashes stay as they are, so that Windows paths stay readable and a second pass changes nothing.

    >>> print(printable("Müller\n\x1b[2J caf\udce9"))
    Müller\n\x1b[2J caf\udce9
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
