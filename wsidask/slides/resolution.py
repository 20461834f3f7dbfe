"""Microns per pixel, from wherever a file states them."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from wsidask.progress import counted, log, some

POSSIBLE_MPP = (0.05, 50.0)
"""Outside this range a figure is a writer's default, such as 72 dpi, and counts as missing."""
FINEST_MPP = 0.1
"""Half of what light resolves. A finer figure is believed only if the file names a lens to match."""
LENS_UM = (1.5, 60)
"""The range of microns a pixel times magnification. It is 10 for most scanners."""
GLASS_MM, WHOLE_MOUNT_MM = 80, 210
WHOLE_MOUNT_MPP = 1.5
"""A scan that is longer than ordinary glass is believed up to this resolution."""

_PRINTERS_DPI = (600, 720, 1000, 1200, 2400)
_MICRONS = {
    "µm": 1.0,
    "μm": 1.0,
    "um": 1.0,
    "micron": 1.0,
    "microns": 1.0,
    "\\u00B5m": 1.0,
    "pm": 1e-6,
    "Å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "dm": 1e5,
    "m": 1e6,
    "km": 1e9,
    "thou": 25.4,
    "in": 25400.0,
    "inch": 25400.0,
    "ft": 304800.0,
}
_TIFF_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}
_NUMBER = r"\d*[.,]?\d+(?:[eE][-+]?\d+)?"
_MPP_KEYS = "mpp|microns?[ _]?per[ _]?pixel|um[ _]?per[ _]?pixel|PixelSizeMicrons|PixelResolution|ScanRes"
_DESCRIBED_MPP = re.compile(rf"""(?i)(?<![a-z])(?:{_MPP_KEYS})(?:[-_ ]?x)?["']?\s*[=:>]\s*["']?({_NUMBER})""")
_DESCRIBED_WITH_UNIT = re.compile(
    rf"(?i)\b(?:resolution|pixel ?size)\s*[=:]\s*({_NUMBER})\s*(?:[uµμ]m|micron)"
)


def microns(across: object, down: object = None, unit: str = "um") -> float | None:
    """The side of a pixel in microns, if it is square and of a size that a microscope gives."""
    try:
        x, y = (float(str(side).replace(",", ".")) * _MICRONS[unit] for side in (across, down or across))
    except ValueError, KeyError:
        return None
    return x if POSSIBLE_MPP[0] <= x <= POSSIBLE_MPP[1] and math.isclose(x, y, rel_tol=0.05) else None


def doubt(mpp: float, longer_side_px: int, objective: float | None) -> str:
    """Why a stated resolution cannot be right for its image, or nothing if it can."""
    length_mm = mpp * longer_side_px / 1000
    if objective and not LENS_UM[0] <= mpp * objective <= LENS_UM[1]:
        return f"a {objective:g}x lens gives about {10 / objective:.2g}"
    if not objective and round(mpp, 4) <= FINEST_MPP:
        return "that is finer than slide scanners resolve"
    if length_mm > (GLASS_MM if mpp > WHOLE_MOUNT_MPP else WHOLE_MOUNT_MM):
        return f"the scan would be {length_mm:,.0f} mm long"
    return ""


def report_unused_mpp(given: float | None, stated: Mapping[str, float | None]) -> None:
    """Warn if `--mpp` was not used for some of these slides, by name, because they have another figure."""
    others = [(name, mpp) for name, mpp in stated.items() if mpp and given and not math.isclose(mpp, given)]
    if others:
        log.warning(
            "--mpp %g was not used for %s whose own resolution is plausible: %s; "
            "to override it, give a metadata table with an mpp column",
            given,
            counted(len(others), "slide"),
            some([f"{name} ({mpp:.4g} µm/px)" for name, mpp in sorted(others)]),
        )


def number(text: object) -> float | None:
    """A positive number, with a decimal point or comma."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        return None
    return value if 0 < value < math.inf else None


def described_mpp(description: str) -> float | None:
    """From a TIFF's description, in the words of Aperio and of the makers that imitate it, or of others."""
    stated = _DESCRIBED_MPP.search(description) or _DESCRIBED_WITH_UNIT.search(description)
    return microns(stated[1]) if stated else None


def described_objective(description: str) -> float | None:
    stated = re.search(rf"\bAppMag\s*=\s*({_NUMBER})", description)
    return number(stated[1]) if stated else None


def ome_mpp(pixels: dict[str, str]) -> float | None:
    """From the attributes of an OME-XML Pixels element."""
    x, y = (
        microns(pixels.get(f"PhysicalSize{a}"), unit=pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "XY"
    )
    return microns(x, y)


def philips_spacings(xml: str) -> tuple[float | None, list[float]]:
    """The scan's resolution, and each level's pixel spacing, which is rounded and serves only for ratios."""
    pattern = rf'Name="DICOM_PIXEL_SPACING"[^>]*>\W*?(?:&quot;)?({_NUMBER})(?:&quot;|[\s"])+({_NUMBER})'
    levels = [re.search(pattern, part) for part in xml.split('ObjectType="PixelDataRepresentation"')[1:]]
    spacings = [float(found[2].replace(",", ".")) for found in levels if found]
    scan = re.search(pattern, re.sub(r'(?s)<DataObject ObjectType="PixelDataRepr.*?</DataObject>', "", xml))
    scan = scan or next(iter(levels), None)
    return microns(scan[2], scan[1], "mm") if scan else None, spacings


def tag_mpp(page: Any, description: str) -> float | None:
    """From the resolution tags of a TIFF page. Image editors fill them with a printer's resolution."""
    imagej = (
        re.search(r"^unit=(\S+)", description, re.MULTILINE) if description.startswith("ImageJ") else None
    )
    unit = imagej[1] if imagej else _TIFF_UNITS.get(page.tags.valueof(296, 2), "")
    try:
        x, y = (1 / Fraction(*page.tags.valueof(code)) for code in (282, 283))
    except TypeError, ZeroDivisionError:
        return None
    mpp = microns(float(x), float(y), unit)
    printed = mpp and any(math.isclose(25400 / mpp, dpi, rel_tol=1e-3) for dpi in _PRINTERS_DPI)
    return None if printed else mpp
