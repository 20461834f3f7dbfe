"""A table file's cells as rows of text, before anyone knows which row is the header."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from wsidask.errors import InputError
from wsidask.tables.keys import names_key
from wsidask.tables.values import as_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

type Rows = list[list[str]]

MAX_CELLS = 30_000_000
MAX_UNPACKED_MB = 1000
_SEPARATORS = "\t;,|"
"""A table of one column gets the first, which no cell holds."""


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"it spans more than the limit of {MAX_CELLS:,} cells; drop the columns you do not need"
        )


def text_rows(text: str) -> tuple[Rows, str]:
    """The rows of delimited text, and its separator."""
    if declared := re.match(r'"?sep=(.)"?[\r\n]+', text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(_SEPARATORS, key=partial(_regularity, text[:100_000]))
    check_cells(text.count(separator) + max(text.count("\n"), text.count("\r")))
    # An empty last line is swallowed by a quote that is never closed, which shows that fault.
    lines = io.StringIO(text.replace("\r\r\n", "\n") + "\n\n", newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: Rows = []
    try:
        for row in reader:
            if reader.line_num > len(rows) + 1 and any(_is_ditto(cell, separator) for cell in row):
                raise InputError(
                    f"row {len(rows) + 1} has a lone quote; write the value in place of a ditto mark"
                )
            rows.append(list(map(str.strip, row)))
    except csv.Error as error:
        raise InputError(f"row {len(rows) + 1} has an unclosed quote or a huge cell ({error})") from None
    if rows[-1]:
        raise InputError(f"row {len(rows)} opens a quote that is never closed")
    return rows, separator


def _is_ditto(cell: str, separator: str) -> bool:
    """Two ditto marks read as one quoted cell that holds all between them."""
    return "\n" in cell and cell.startswith(("\n", separator)) and cell.endswith(separator)


def _regularity(sample: str, separator: str) -> tuple[float, int]:
    """The share of the first rows that a separator cuts into the same number of cells, and that number.

    `csv.Sniffer` is no substitute: it gives up on a title above the header.
    """
    reader = csv.reader(io.StringIO(sample, newline=None), delimiter=separator, skipinitialspace=True)
    widths = [len(row) for row in islice(reader, 200) if row]
    split = Counter(width for width in widths if width > 1)
    if 2 * split.total() < max(len(widths), 1):
        return 0, 0
    return max((count / len(widths), width) for width, count in split.items())


def workbook_rows(content: bytes) -> Rows:
    """The first visible sheet with a column of slides or patients, or else the fullest."""
    import python_calamine as calamine

    fullest: Rows = []
    try:
        if content.startswith(b"PK"):
            _check_workbook(zipfile.ZipFile(io.BytesIO(content)))
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for about in workbook.sheets_metadata:
            if about.visible == calamine.SheetVisibleEnum.Visible:
                rows = _sheet_rows(workbook.get_sheet_by_name(about.name, load_merged_cells=True))
                if any(names_key(cell) for row in rows[:5] for cell in row):
                    return rows
                fullest = max(fullest, rows, key=lambda rows: sum(any(row) * len(row) for row in rows))
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it is damaged, password-protected or not an Excel workbook ({error})") from None
    return fullest


def _sheet_rows(sheet: CalamineSheet) -> Rows:
    """A cell that is merged over several rows, such as a patient's, belongs to each of them."""
    rows = [[as_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _check_workbook(package: zipfile.ZipFile) -> None:
    """A sheet is read into a full grid, so one far-off cell in a tiny file would exhaust the memory."""
    _check_unpacked(sum(member.file_size for member in package.infolist()))
    for name in package.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            filled = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>', package.read(name))
            columns = [
                sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
                for letters in {letters for letters, _ in filled}
            ]
            check_cells(max(columns, default=0) * (int(filled[-1][1]) if filled else 0))


def _check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_MB * 10**6:
        raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_MB} MB; split it")


def parquet_columns(content: bytes) -> tuple[list[str], Rows]:
    """The names and the cells of a Parquet file's columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        check_cells(about.num_rows * about.num_columns)
        _check_unpacked(sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        table = file.read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is a damaged Parquet file ({' '.join(str(error).split())})") from None
    # Through text, a 32-bit 0.252 stays 0.252 and does not become 0.252000004053116.
    columns = [c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c for c in table.columns]
    return table.column_names, [[as_text(cell) for cell in column.to_pylist()] for column in columns]
