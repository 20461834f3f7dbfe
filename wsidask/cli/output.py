"""Printing rows. Users' text stays text, in a terminal and in a spreadsheet."""

import csv
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def printable(text: str) -> str:
    """One line, with no character that a terminal would obey."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def while_read() -> Iterator[None]:
    """Write to standard output until its reader, such as `head`, leaves. The command then goes on."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@while_read()
def print_text(text: str) -> None:
    print(text)


@while_read()
def print_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], form: str) -> None:
    """As `json`, `csv` or `table`. A table leaves out the long `url` column."""
    if form == "json":
        print("[" + ",\n ".join(map(json.dumps, rows)) + "]")
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_MINIMAL)
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row[column]) for column in columns] for row in rows)
    elif rows:
        shown = [column for column in columns if column != "url" or "slide_id" not in columns]
        aligned = [_aligned(column, [row[column] for row in rows]) for column in shown]
        print("\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True)))


def _inert(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from taking text for a formula."""
    if not isinstance(value, str):
        return value
    return "'" * bool(_FORMULA.match(value)) + printable(value)


def _aligned(header: str, values: Sequence[object]) -> list[str]:
    cells = [printable(header), *map(_cell, values)]
    width = max(map(len, cells))
    pad = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
    return [pad(cell, width) for cell in cells]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return "" if value is None else printable(str(value))
