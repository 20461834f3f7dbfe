"""What the text of a cell or of a column's name means."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress

from wsidask.errors import InputError

type Value = str | int | float | None

MISSING = frozenset(
    {"", "-", "--", "'--", "?", "na", "n/a", "nan", "null", "#n/a", "#div/0!", "#value!", "#ref!"}
    | {"<na>", "not reported", "[not available]", "[not applicable]", "[not evaluated]", "[unknown]"}
)

# No leading zero, no more digits than a float holds, and no bare exponent: 007 and 12E3 are ids.
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d{0,14})(?:\.\d+)?|\.\d+)(?:[eE][+-]\d\d?)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:[,\xa0\u202f]\d{3})+(?:\.\d+)?")
_GROUPING = str.maketrans("", "", ",\xa0\u202f")
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_TIME = re.compile(r"[T ]\s*\d\d?:\d\d.*")
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def fold(text: str) -> str:
    """The form in which texts are compared: without letter case, padding or Unicode's alternative forms."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip().casefold()


def words(name: str) -> list[str]:
    """The words of a column's name, whether it is `case_id`, `Case ID` or `caseId`."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def find_column(name: str, known: Collection[str]) -> str:
    """The column that a user means by a name."""
    if name in known:
        return name
    alike = [column for column in known if words(column) == words(name) or fold(column) == fold(name)]
    if len(alike) == 1:
        return alike[0]
    if not known:
        raise InputError(f"there is no column {name!r}: the slides have no metadata")
    raise InputError(f"there is no column {name!r}; the columns are {', '.join(map(repr, known))}")


def as_text(cell: object) -> str:
    """A typed cell as a person would have typed it."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or (isinstance(cell, float) and cell != cell):
        return ""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip()
    return str(cell)


def as_number(text: str) -> int | float | None:
    """The number that a text spells with a decimal point, if it spells one."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def as_numbers(texts: Collection[str], decimal_comma: bool) -> dict[str, int | float | None]:
    """The number in each text of one column. 1,234 counts only if another text shows what a comma means."""
    if all(text.isascii() and "," not in text for text in texts):
        return {text: as_number(text) for text in texts}
    readings = {
        text: (_grouped_number(text), _grouped_number(text.translate(_SWAPPED_MARKS))) for text in texts
    }
    shown = {point is None for point, comma in readings.values() if (point is None) != (comma is None)}
    if shown == {False} or (shown == {True} and decimal_comma):
        return {text: comma if True in shown else point for text, (point, comma) in readings.items()}
    return {text: point if point == comma else as_number(text) for text, (point, comma) in readings.items()}


def _grouped_number(text: str) -> int | float | None:
    return as_number(text.translate(_GROUPING) if _GROUPED.fullmatch(text) else text)


def as_days(texts: Iterable[str]) -> dict[str, int | None]:
    """The ordinal of the day in each text of one column, which as a whole must put day or month first."""
    dates = {text: _TIME.sub("", text) for text in texts}
    readings = {date: _readings(date) for date in dict.fromkeys(dates.values())}
    orders = [order for order in (0, 1) if all(days[order] for days in readings.values() if any(days))]
    for date, (day_first, month_first) in readings.items():
        if len(orders) != 1 and day_first and month_first and day_first != month_first:
            raise InputError(f"the date {date!r} may have its day or its month first; write it as YYYY-MM-DD")
    return {
        text: readings[date][orders[0]] if orders else max(readings[date], key=bool)
        for text, date in dates.items()
    }


def has_time(text: str) -> bool:
    return bool(_TIME.search(text))


def _readings(date: str) -> tuple[int | None, int | None]:
    """The day that a date names if days come first, and if months do."""
    if len(date) > 20 or not re.search(r"\d{4}", date):
        return None, None
    spaced = re.sub(r"[-/., ]+", " ", date)
    if day := _day(spaced, *_PLAIN_DATES):
        return day, day
    return _day(spaced, "%d %m %Y"), _day(spaced, "%m %d %Y")


def _day(date: str, *spellings: str) -> int | None:
    for spelling in spellings:
        with suppress(ValueError):
            return datetime.datetime.strptime(date, spelling).toordinal()
    return None
