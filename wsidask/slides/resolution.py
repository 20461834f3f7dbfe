"""Microns per pixel, from wherever a file states them."""

import math
import re
from fractions import Fraction
from typing import Any

PLAUSIBLE_MPP = (0.05, 50.0)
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


def plausible(across: object, down: object = None, unit: str = "um") -> float | None:
    """The side of a pixel in microns, if it is square and of a size that a microscope gives."""
    try:
        x, y = (float(str(side).replace(",", ".")) * _MICRONS[unit] for side in (across, down or across))
    except ValueError, KeyError:
        return None
    return x if PLAUSIBLE_MPP[0] <= x <= PLAUSIBLE_MPP[1] and math.isclose(x, y, rel_tol=0.05) else None


def aperio_mpp(description: str) -> float | None:
    stated = re.search(rf"\|\s*MPP\s*=\s*({_NUMBER})", description)
    return plausible(stated[1]) if stated else None


def ome_mpp(pixels: dict[str, str]) -> float | None:
    """From the attributes of an OME-XML Pixels element."""
    x, y = (
        plausible(pixels.get(f"PhysicalSize{a}"), unit=pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "XY"
    )
    return plausible(x, y)


def philips_spacings(xml: str) -> tuple[float | None, list[float]]:
    """The scan's resolution, and each level's pixel spacing, which is rounded and serves only for ratios."""
    pattern = rf'Name="DICOM_PIXEL_SPACING"[^>]*>\W*?(?:&quot;)?({_NUMBER})(?:&quot;|[\s"])+({_NUMBER})'
    levels = [re.search(pattern, part) for part in xml.split('ObjectType="PixelDataRepresentation"')[1:]]
    spacings = [float(found[2].replace(",", ".")) for found in levels if found]
    scan = re.search(pattern, re.sub(r'(?s)<DataObject ObjectType="PixelDataRepr.*?</DataObject>', "", xml))
    scan = scan or next(iter(levels), None)
    return plausible(scan[2], scan[1], "mm") if scan else None, spacings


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
    mpp = plausible(float(x), float(y), unit)
    printed = mpp and any(math.isclose(25400 / mpp, dpi, rel_tol=1e-3) for dpi in _PRINTERS_DPI)
    return None if printed else mpp
