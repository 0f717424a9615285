"""What a frame shows, by its tags: the scan as acquired, or something that was made from it."""

import re
import unicodedata
from functools import lru_cache

from pydicom import uid

from gpucad.io.dicom import codecs
from gpucad.io.dicom.headers import Frame, Tags

NO_AGENT = ("", "no", "none", "n/a", "0")
PROJECTION = "a projection or rendering, not a stack of slices"
SCREEN_SAVE = "a screen save, not a stack of slices"
MATERIAL_REMOVED = "a spectral image with calcium or iodine taken out, not Hounsfield units as scanned"
COMPUTED_MAP = "a material or other computed map, not Hounsfield units as scanned"
UNFIT_FOR = {"calcium": (SCREEN_SAVE, PROJECTION, MATERIAL_REMOVED, COMPUTED_MAP), "vessels": (SCREEN_SAVE, PROJECTION)}

# The patterns below match whole words, in text that `_words` has made plain.
_PROJECTED = r"(?:THIN|THICK|SLAB|AX|AXIAL|TRA|COR|SAG)?(?:MIPS?|MINIPS?|M(?:AX|IN) ?IP)|VRT|VOLUME RENDER\w*|RAY ?SUM"
_REMOVED = (
    r"VNC\w?|VUE(?! POINT| AXIALE| DE?\b)|VNI|VIRT\w* ?(?:NON?\w*|UN\w+|NATIVE?)|PURE ?(?:LUMEN|CALCIUM)|NON ?CALCIUM"
    r"|(?:CA|CALC|CALCIUM|BONE|PLAQUE|IODINE) ?(?:SUPP|SUPP?R\w*|REMOV\w*|SUBTR\w*)|BONE ?SUB|HU ?MOD\w*"
)
_MATERIAL = r"(?:WATER|IODINE|CALCIUM|HAP|FAT)"
_MAPPED = (
    rf"IODINE|{_MATERIAL} (?:NO )?{_MATERIAL}|{_MATERIAL} ?(?:MAP|DENSITY|FRACTION)|URIC ACID|PBV|SBI"
    r"|MATERIAL ?(?:MAP|DENSITY|DECOMP\w*|BASIS|SPECIFIC|FRACTION)|MD (?:WATER|CALCIUM|HAP|FAT)"
    r"|Z ?EFF\w*|EFF\w* ?Z|EFF\w* ATOMIC|RHO ?Z|ELECTRON DENS\w*"
)
IN_TYPE = {
    SCREEN_SAVE: r"SCREEN ?(?:SAVE|SHOT|CAPTURE)|DOSE ?(?:INFO|REPORT)",
    PROJECTION: rf"{_PROJECTED}|PJN|PROJECTION|VOLREN|SSD|SURFACE RENDER|CURVED|CPR",
    MATERIAL_REMOVED: rf"MAT (?:REMOVED|MODIFIED)|{_REMOVED}",
    COMPUTED_MAP: (
        rf"MAT (?:SPECIFIC|FRACTIONAL|VALUE BASED)|MATERIAL|GSI MD|{_MAPPED}|FUSION"
        r"|SUBTRACTION|MAXIMUM|MINIMUM|MASKED|DIVISION|MULTIPLICATION|STD DEVIATION|T TEST|Z SCORE|RCB[FV]|MTT|TTP"
    ),
}
IN_DESCRIPTION = {
    PROJECTION: rf"{_PROJECTED}|M(?:AX|IN)\w* INTENSITY PROJ\w*",
    MATERIAL_REMOVED: _REMOVED,
    COMPUTED_MAP: rf"{_MAPPED}|T ?MIP|SUBTRACTED",
}
IN_RESCALE_TYPE = {
    MATERIAL_REMOVED: _REMOVED,
    COMPUTED_MAP: rf"[MU]G ?(?:ML|CM|CC)|EDW?|PCT|PERCENT|{_MAPPED}",
}
IN_DERIVATION_CODES = {  # Context group 7203 of the standard.
    PROJECTION: r"113073|113074|113075|113078|113079",
    COMPUTED_MAP: r"113046|113047|113048|113051|113053|113062|129104",
}
# "Thins for MIP" and "chest without iodine" name what the series is not.
MERE_MENTION = re.compile(
    r"\b(?:(?:FOR|NON?) (?:MIPS?|VRT)|(?:MIP|VRT) (?:SOURCE|SRC)"
    r"|(?<!VIRTUAL )(?<!WATER )(?:NON?|WITHOUT|W ?O|PRE) IODINE|IODINE ALLERG\w*)\b"
)
STATED_KEV = re.compile(r"(?<![\d.])(\d{2,3}(?:\.\d+)?)[ _]?KEV|(?:VMI|MONO ?E?\+?)[ _]?(\d{2,3})(?![\d.]| ?(?:%|MM))")
SUBTRACTION = re.compile(r"\b(?:SUB|SUBTR\w*|DSA)\b")
MONOENERGETIC = re.compile(r"\b(?:VMI|MONO ?E|MONO ?ENERGETIC|GSI MONO)\b")


def _words(text: str) -> str:
    """Upper-case words and numbers, one space apart.

    >>> _words("Ax_MIP10/5 (thin)")
    'AX MIP 10 5 THIN'
    >>> _words("LiverVNC mIP")
    'LIVER VNC MIP'
    """
    narrow = unicodedata.normalize("NFKC", text)  # Japanese text has its own, wide Latin letters.
    parted = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", narrow)
    return " ".join(re.findall(r"[A-Z]+|\d+", parted.upper()))


@lru_cache(maxsize=256)
def _signs_in(text: str, place: str) -> dict[str, str]:
    """For each kind of made image that `text` shows, the words that show it."""
    patterns = {
        "image type": IN_TYPE,
        "rescale type": IN_RESCALE_TYPE,
        "derivation code": IN_DERIVATION_CODES,
    }.get(place, IN_DESCRIPTION)
    words = MERE_MENTION.sub("", _words(text.replace("HU*", "HU_MOD")))  # Philips stars altered units.
    found = {kind: re.search(rf"\b(?:{pattern})\b", words) for kind, pattern in patterns.items()}
    return {kind: f"its {place} says {match[0]}" for kind, match in found.items() if match}


def _types(tags: Tags) -> str:
    return "\\".join((tags["FrameType"], tags["ImageType"], tags["VolumeBasedCalculationTechnique"]))


def signs(tags: Tags) -> dict[str, str]:
    """Each kind of made image that the tags show, such as `PROJECTION`, with the evidence."""
    # An original's comments are about the patient. Philips and Canon name a derived image in its comments.
    notes = f"{tags['ImageComments']} . {tags['DerivationDescription']}" if is_derived(tags) else ""
    return (
        _signs_in(notes, "comment")
        | _signs_in(tags["SeriesDescription"], "description")
        | _signs_in(tags["DerivationCodeSequence"], "derivation code")
        | _signs_in(tags["RescaleType"], "rescale type")
        | _signs_in(_types(tags), "image type")
    )


def why_unfit(tags: Tags, purpose: str) -> str | None:
    """What the series is, if that rules it out for `purpose`. Vessels show well in subtractions and iodine maps."""
    found = signs(tags)
    if tags["Modality"] not in ("CT", ""):  # Only CT is scored, but a mask is read in the same way.
        purpose = "vessels"
    return next((f"{kind} ({found[kind]})" for kind in UNFIT_FOR[purpose] if kind in found), None)


def is_localiser(tags: Tags) -> bool:
    return "LOCALIZER" in _types(tags)


def is_capture(tags: Tags) -> bool:
    """Most secondary captures are screen saves, but converters store whole volumes so too."""
    return tags["SOPClassUID"].startswith(uid.SecondaryCaptureImageStorage)


def is_derived(tags: Tags) -> bool:
    return (tags["FrameType"] or tags["ImageType"]).upper().startswith("DERIVED")


def is_subtraction(tags: Tags) -> bool:
    return bool(SUBTRACTION.search(_words(f"{_types(tags)} {tags['SeriesDescription']}")))


def is_lossy(frame: Frame) -> bool:
    """The tag outlives decompression, but not every program that compresses sets it."""
    stated = frame.tags.number("LossyImageCompression", -1)
    return stated == 1 or frame.syntax in codecs.ALWAYS_LOSSY or (frame.syntax in codecs.USUALLY_LOSSY and stated != 0)


def has_contrast(tags: Tags) -> bool:
    if given := tags["ContrastBolusAgentAdministered"]:  # An enhanced file lists the agent even before it is given.
        return given == "YES"
    return tags["ContrastBolusAgent"].casefold() not in NO_AGENT


def _energy_text(tags: Tags) -> str:
    return "\\".join((_types(tags), tags["SeriesDescription"], tags["ImageComments"])).upper()


def kev(tags: Tags) -> float | None:
    """The energy of a monoenergetic image: from its tag, or from the text where older scanners write it."""
    if (stated := tags.number("MonoenergeticEnergyEquivalent")) > 0:
        return stated
    found = STATED_KEV.search(_energy_text(tags))
    return float(found[1] or found[2]) if found else None


def is_monoenergetic(tags: Tags) -> bool:
    return kev(tags) is not None or bool(MONOENERGETIC.search(_words(_energy_text(tags))))
