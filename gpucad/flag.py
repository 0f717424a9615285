"""A remark on a scan or its result."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flag:
    """A reason for a person to look."""

    code: str
    message: str
    review: bool = False
    """Whether a look could change the answer."""

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, "review": self.review}
