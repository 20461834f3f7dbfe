"""From a file as it was saved to named columns of text."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING

from wsidask.errors import InputError
from wsidask.progress import log
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.tables.files import read_bytes
from wsidask.tables.formats import Rows, check_cells, parquet_columns, text_rows, workbook_rows
from wsidask.tables.keys import names_key
from wsidask.tables.values import as_text

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
MAX_FILE_MB = 256
_HEADER_WITHIN_ROWS = 30
_SLIDE_FILE = re.compile(r"\w+://\S.*|.+\.(svs|tiff?|ndpi|scn|mrxs|bif|dcm|vms|czi|png|jpe?g)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Columns of equal length under distinct names. An empty cell is ""."""

    columns: dict[str, list[str]]
    decimal_comma: bool = True


def read_table(location: Location, options: StorageOptions | None = None) -> pd.DataFrame:
    """A CSV, TSV, Excel or Parquet file with every cell as text, and "" where it is empty."""
    import pandas as pd

    return pd.DataFrame(load_table(location, options).columns, dtype=str)


def load_table(location: Location, options: StorageOptions | None) -> Table:
    content = read_bytes(location, options, MAX_FILE_MB)
    try:
        if not content:
            raise InputError("it is empty")
        if content.startswith(b"PAR1"):
            return Table(_named(*parquet_columns(content)), decimal_comma=False)
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return Table(_below_header(workbook_rows(content)))
        rows, separator = text_rows(_decoded(content, location))
        if _lacks_first_name(rows) and (content.startswith(b'"') or (separator != "," and len(rows[0]) > 1)):
            rows[0].insert(0, "")
        _check_widths(rows, separator)
        return Table(_below_header(rows), decimal_comma=separator != ",")
    except InputError as error:
        raise InputError(f"cannot read the table {public_url(location)}: {error}") from None


def _decoded(content: bytes, location: Location) -> str:
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if "\0" in text:
        raise InputError('it holds NUL bytes, so it is damaged or not a table; save it as "CSV UTF-8"')
    if decoded.contains_replacement_characters or not re.match("utf|windows-1252", encoding):
        raise InputError('it is not text in UTF-8, UTF-16 or Windows-1252; save it as "CSV UTF-8"')
    if encoding == "windows-1252":
        log.warning(
            '%s is not UTF-8, so Windows-1252 was assumed; if its letters look wrong, save it as "CSV UTF-8"',
            public_url(location),
        )
    return text


def from_frame(frame: pd.DataFrame) -> Table:
    if any(name is not None for name in frame.index.names) or frame.index.inferred_type == "string":
        frame = frame.reset_index(allow_duplicates=True)
    columns = [
        ["" if empty else as_text(cell) for cell, empty in zip(cells.tolist(), cells.isna(), strict=True)]
        for _, cells in frame.items()
    ]
    return Table(_named(map(str, frame.columns), columns), decimal_comma=False)


def _lacks_first_name(rows: Rows) -> bool:
    """R's write.table gives the column of row names no cell in the header."""
    header, *body = rows
    if not (all(header) and body and body[0]) or any(map(names_key, body[0])):
        return False
    return all(len(row) == len(header) + 1 for row in body if row) and any(row[-1] for row in body if row)


def _check_widths(rows: Rows, separator: str) -> None:
    """An unquoted separator inside a cell would shift the rest of its row under the wrong names."""
    header = _find_header(rows)
    width = len(rows[header])
    for number, row in enumerate(rows[header:], header + 1):
        if any(row[width:]):
            raise InputError(
                f"row {number} has {len(row)} cells but the header has {width}; "
                f"put quotes round any cell that holds {separator!r}"
            )


def _below_header(rows: Rows) -> dict[str, list[str]]:
    header = _find_header(rows)
    names = rows[header]
    if any(_SLIDE_FILE.fullmatch(name) for name in names):
        names, header = [""] * len(names), header - 1
    body = [row for row in rows[header + 1 :] if any(row) and row != names]
    check_cells(len(body) * len(names))
    columns = [list(cells[1:]) for cells in zip_longest(names, *body, fillvalue="")]
    return _named(names, columns[: len(names)])


def _find_header(rows: Rows) -> int:
    """The first row that fills the usual columns, unless another one plainly names slides or patients."""
    filled = {
        number: {column for column, cell in enumerate(row) if cell}
        for number, row in enumerate(rows[:200])
        if any(row)
    }
    if not filled:
        raise InputError("it is empty")
    counts = Counter(column for columns in filled.values() for column in columns)
    usual = {column for column, count in counts.items() if 2 * count > len(filled)}
    # pandas and R leave the first column unnamed.
    unnamed = {min(counts)} if len(usual) > 1 else set()
    candidates = [
        number
        for number, columns in list(filled.items())[:_HEADER_WITHIN_ROWS]
        if usual <= columns | unnamed and len(columns | unnamed) >= min(2, len(counts))
    ]

    def names_a_key(number: int) -> bool:
        return any(map(names_key, rows[number]))

    def recurs(number: int) -> bool:
        """As "case" does among cases and controls."""
        keys = {place for place in enumerate(rows[number]) if names_key(place[1])}
        return any(rows[other] != rows[number] and keys <= set(enumerate(rows[other])) for other in filled)

    first = candidates[0] if candidates else min(filled)
    for number in list(filled)[:_HEADER_WITHIN_ROWS]:
        if number < first and len(filled[number]) > 1 and names_a_key(number) and not names_a_key(first):
            return number
    if names_a_key(first):
        return first
    apart = (number for number in candidates if number - 1 not in filled)
    return next((number for number in apart if names_a_key(number) and not recurs(number)), first)


def _named(names: Iterable[str], columns: Rows) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for position, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
        name = " ".join(name.split())
        if name or any(cells):
            name = name or f"column {position}"
            table[f"{name} ({position})" if name in table else name] = cells
    return table
