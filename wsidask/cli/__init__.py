"""The `wsidask` command. It imports the rest of the package only inside commands, so help is quick."""

import atexit
import gc
import logging
import os
import sys
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from wsidask.cli import concepts, demo, doctor, evaluate, index, map, search, serve, upkeep
from wsidask.errors import WsidaskError
from wsidask.plain_text import printable
from wsidask.progress import log
from wsidask.version import __version__

app = typer.Typer(
    rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True
)
for group in (demo, index, search, concepts, serve, map, evaluate, upkeep, doctor):
    app.add_typer(group.app)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(kind + printable(record.getMessage()), file=sys.stderr)


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Search archives of whole slide images for regions like the one you marked."""


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # Windows would pick a code page.
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    # Imports make many objects and little garbage. Looking for it takes a sixth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="wsidask")
    except (WsidaskError, OSError) as error:
        if os.environ.get("WSIDASK_TRACEBACK"):
            raise
        from wsidask.storage import redact

        log.error("%s", redact(str(error)))
        sys.exit(1)
