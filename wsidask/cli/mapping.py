"""The map command."""

from collections.abc import Sequence
from pathlib import Path

import typer
from typer import BadParameter

app = typer.Typer()
PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_output(option: str, path: Path | None, suffixes: Sequence[str] = PICTURES) -> None:
    """Refuse a file that could not be written, before the work is done."""
    if path and path.suffix.lower() not in suffixes:
        raise BadParameter(f"{option} takes a file that ends in {' or '.join(suffixes)}, not {path.name!r}")
    if path and not path.parent.is_dir():
        raise BadParameter(f"{option}: the folder {str(path.parent)!r} does not exist")
