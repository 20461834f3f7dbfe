"""Tables whose rows name slides: which column holds the addresses, and where relative ones lead."""

import os
import posixpath
import re
from collections.abc import Set
from urllib.parse import urljoin

from wsidask.errors import InputError
from wsidask.slides.files import SlideFile, suffix_of
from wsidask.slides.kinds import is_sidecar
from wsidask.storage import StorageOptions, absolute, is_http, public_url

_URL_COLUMNS = re.compile(r"(slide_|file_?)?(url|uri|path)|wsi|file|filename|(series_)?aws_url")


def table_addresses(table: str, options: StorageOptions | None, suffixes: Set[str]) -> list[str]:
    """The addresses in a table's column of slides. Its first row may be a slide rather than a header."""
    from wsidask.tables import read_table

    frame = read_table(table, options)
    columns = [[str(cell).strip() for cell in [name, *frame[name].fillna("")]] for name in frame.columns]

    def is_address(cell: str) -> bool:
        return "://" in cell or suffix_of(cell) in suffixes

    def merit(column: list[str]) -> tuple[bool, bool, bool, bool, int]:
        cells = [cell for cell in column[1:] if cell] or column
        mostly = 2 * sum(map(is_address, cells)) >= len(cells)
        named = bool(_URL_COLUMNS.fullmatch(re.sub(r"\W", "_", column[0].lower())))
        labels = is_sidecar(SlideFile.unreachable(cells[0]))
        return mostly, not labels, "/" in cells[0], named, sum(map(is_address, cells))

    column = max(columns, key=merit, default=[""])
    if not any(map(is_address, column)):
        raise InputError(f"{public_url(table)} has no column of slide URLs or paths")
    cells = [cell for cell in column[0 if is_address(column[0]) else 1 :] if cell]
    return list(dict.fromkeys(_resolved(cell, table) for cell in cells))


def _resolved(cell: str, table: str) -> str:
    if "://" in cell or cell.startswith(("/", "~")) or os.path.isabs(cell):
        return absolute(cell)
    if is_http(table):
        return urljoin(table, cell)
    scheme, mark, path = table.rpartition("://")
    return scheme + mark + posixpath.normpath(posixpath.join(posixpath.dirname(path), cell))
