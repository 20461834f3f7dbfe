"""Printing rows. Users' text stays text, in a terminal and in a spreadsheet."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from wsidask.plain_text import printable, write_csv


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
        write_csv(sys.stdout, rows, columns)
    elif rows:
        shown = [column for column in columns if column != "url" or "slide_id" not in columns]
        aligned = [_aligned(column, [row[column] for row in rows]) for column in shown]
        print("\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True)))


def _aligned(header: str, values: Sequence[object]) -> list[str]:
    cells = [printable(header), *map(_cell, values)]
    width = max(map(len, cells))
    pad = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
    return [pad(cell, width) for cell in cells]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return "" if value is None else printable(str(value))
