"""Messages and the progress bar. Both go to standard error."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta

log = logging.getLogger("wsidask")
_LOG_SECONDS = 60
PATIENCE_SECONDS = 2.0


@contextmanager
def progress_bar(title: str, slides: int, shown: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes newly finished slides and tiles. Without a terminal, lines are logged."""
    started, done, tiles = time.monotonic(), 0, 0

    def advance(new_slides: int, new_tiles: int) -> None:
        nonlocal done, tiles
        done, tiles = done + new_slides, tiles + new_tiles
        rate = f"{tiles / (time.monotonic() - started):,.0f} tiles/s"
        show(done, f"{done:,}/{slides:,} slides, {rate}, {_time_left(started, done, slides)}")

    with _display(title, slides, f"0/{slides:,} slides", shown, _LOG_SECONDS) as show:
        yield advance


@contextmanager
def query_progress(title: str, total: int, things: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes newly finished things. Nothing shows unless they take some seconds.

    A server's or a batch's queries run on other threads than the main one, and show nothing.
    """
    started, done = time.monotonic(), 0
    show: Callable[[int, str], None] | None = None

    def advance(new: int) -> None:
        nonlocal done, show
        done += new
        figures = f"{done:,}/{total:,} {things}, {_time_left(started, done, total)}"
        if not show and watched and done < total and time.monotonic() >= started + PATIENCE_SECONDS:
            show = stack.enter_context(_display(title, total, figures, True, 0))
        if show:
            show(done, figures)

    watched = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        yield advance


@contextmanager
def _display(
    title: str, total: int, figures: str, shown: bool, first_log_seconds: float
) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that takes how much is done, and words for it."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    live = shown and (console.is_terminal or console.is_jupyter)
    due = time.monotonic() + first_log_seconds

    def show(done: int, figures: str) -> None:
        nonlocal due
        bar.update(task, completed=done, figures=figures)
        if shown and not live and (time.monotonic() >= due or done == total):
            due = time.monotonic() + _LOG_SECONDS
            log.info("%s: %s", title, figures)

    columns = TextColumn(title), BarColumn(), TextColumn("{task.fields[figures]}")
    bar = Progress(*columns, console=console, disable=not live, redirect_stdout=False, refresh_per_second=4)
    task = bar.add_task(title, total=total, figures=figures)
    with bar if live else nullcontext():
        yield show


def _time_left(started: float, done: int, total: int) -> str:
    return (
        f"{timedelta(seconds=round((time.monotonic() - started) * max(total - done, 0) / max(done, 1)))} left"
    )


def some(names: Sequence[str], most: int = 5) -> str:
    """A list for a one-line message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
