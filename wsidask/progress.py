"""Messages and the progress bar. Both go to standard error."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger("wsidask")
_LOG_SECONDS = 60


@contextmanager
def progress_bar(title: str, slides: int, shown: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes newly finished slides and tiles. Without a terminal, lines are logged."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    live = shown and (console.is_terminal or console.is_jupyter)
    started = logged = time.monotonic()
    done = tiles = 0

    def advance(new_slides: int, new_tiles: int) -> None:
        nonlocal done, tiles, logged
        done, tiles, now = done + new_slides, tiles + new_tiles, time.monotonic()
        left = timedelta(seconds=round((now - started) * max(slides - done, 0) / max(done, 1)))
        figures = f"{done:,}/{slides:,} slides, {tiles / (now - started):,.0f} tiles/s, {left} left"
        bar.update(task, completed=done, figures=figures)
        if shown and not live and (now > logged + _LOG_SECONDS or done == slides):
            logged = now
            log.info("%s: %s", title, figures)

    columns = TextColumn(title), BarColumn(), TextColumn("{task.fields[figures]}")
    bar = Progress(*columns, console=console, disable=not live, redirect_stdout=False, refresh_per_second=4)
    task = bar.add_task(title, total=slides, figures=f"0/{slides:,} slides")
    if live:
        bar.start()
    try:
        yield advance
    finally:
        if live:
            bar.stop()


def some(names: Sequence[str], most: int = 5) -> str:
    """A list for a one-line message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
