"""What a journal stores of each scan and each correction."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpucad.flag import Flag
from gpucad.io.fingerprint import digest
from gpucad.io.marks import MarkSet

SCORED = ("ok", "review")
Record = dict[str, Any]
"""`row` for results.csv, the scan's `identity` if it could be read, the digest of the `correction` that was applied,
and the identities that were `sought` in vain. A scan that was measured also has its `lesions`, their `features`, its
`provenance`, and the checksum of its outputs' `ledger`."""
Peak = tuple[float, ...]


def flagged(record: Record, flag: Flag) -> Record:
    row = record["row"]
    changes = {
        "status": "review" if flag.review and row["status"] in SCORED else row["status"],
        "flags": ";".join(filter(None, (row.get("flags"), flag.code))),
        "reason": f"{row['reason']} {flag.message}".strip(),
    }
    return record | {"row": row | changes}


def not_applied(cause: str) -> Flag:
    return Flag("correction_not_applied", f"Its correction is not applied: {cause}", review=True)


def peaks_of(record: Record) -> list[Peak]:
    """Each lesion's position and peak HU. Version 1 stored no identity, so its scans are known by these."""
    return [(*each["point_mm"], each.get("peak_hu", 0)) for each in record.get("lesions", ())]


def has_most_of(peaks: Collection[Peak], record: Record) -> bool:
    """It need not have all, since another threshold or release can join two lesions."""
    return 2 * len(set(peaks) & set(peaks_of(record))) >= len(peaks)


@dataclass(frozen=True)
class Place:
    """Where a row's scan was last found, and what it held."""

    root: str
    found_id: str
    """Its id under that root. The row has another if a scan of another root had taken this one."""
    path: str
    part: str = ""
    study_uid: str = ""
    identity: str = ""

    def to_json(self) -> dict[str, str]:
        return {
            "root": self.root,
            "found_id": self.found_id,
            "path": self.path,
            "part": self.part,
            "study_uid": self.study_uid,
            "identity": self.identity,
        }

    @classmethod
    def from_json(cls, stored: dict[str, str]) -> "Place":
        return cls(*(stored[name] for name in ("root", "found_id", "path", "part", "study_uid", "identity")))


@dataclass(frozen=True)
class Correction:
    marks: MarkSet
    """Their identity is that of the scan that they were tried on. Version 1's have none until they find it."""
    id: str
    """Of its row when it was made, for messages."""
    study_uid: str = ""
    series_uid: str = ""
    study_key: str = ""
    peaks: tuple[Peak, ...] = ()
    """Version 1's alone: the lesions that the marks gave, by which their scan is known."""
    is_pruned: bool = False
    """The user knows that its scan is gone. It is kept all the same, in case that comes back."""
    is_replaced: bool = False
    """Later marks have taken its place. It is kept so that its file, given again, finds the same scan."""

    @cached_property
    def digest(self) -> str:
        return digest(self.marks.said, self.marks.rule)

    def to_json(self) -> dict[str, Any]:
        return {
            "marks": self.marks.to_json(),
            "id": self.id,
            "study_uid": self.study_uid,
            "series_uid": self.series_uid,
            "study_key": self.study_key,
            "peaks": self.peaks,
            "is_pruned": self.is_pruned,
            "is_replaced": self.is_replaced,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Correction":
        marks, peaks = MarkSet.from_json(stored["marks"]), tuple(map(tuple, stored["peaks"]))
        whose = [stored[name] for name in ("id", "study_uid", "series_uid", "study_key")]
        return replace(
            cls(marks, *whose), peaks=peaks, is_pruned=stored["is_pruned"], is_replaced=stored["is_replaced"]
        )
