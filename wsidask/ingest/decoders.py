"""Slides are decoded in child processes, so that a crash or a hang costs one slide and never a worker.

A child runs a generator one step at a time, when asked. It and its parent thread take turns, and
together use one core.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, BinaryIO

from wsidask.errors import SlideError, SlideSetupError, WsidaskError

HANG_SECONDS = 600
_IDLE_SECONDS = 30
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_idle: list[_Decoder] = []

ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Once this event is set, nobody waits for the thread's slides any more, and its decoders are stopped."""


class CrashError(SlideSetupError):
    """The decoder's process died. That may not be the slide's fault."""


class _Decoder:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self.deadline = math.inf
        self.overdue = False
        self._abandoned: threading.Event | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def steps(self, work: Callable[[], Iterator[object]]) -> Iterator[Any]:
        reply = self._ask(work)
        while reply is not None:
            yield reply
            reply = self._ask(None)

    def alive(self) -> bool:
        return not self.overdue and self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass

    def _ask(self, message: object) -> object:
        assert self._process.stdin
        assert self._process.stdout
        patience = float(os.environ.get("WSIDASK_HANG_SECONDS", HANG_SECONDS))
        self.deadline, self._abandoned = time.monotonic() + patience, ABANDONED.get()
        try:
            self._stop_if_abandoned()
            _send(message, self._process.stdin)
            reply = pickle.load(self._process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            self.close()
            self._stop_if_abandoned()
            if self.overdue:
                raise SlideSetupError(f"its decoder hung for {patience:g} s") from None
            raise CrashError(f"its decoder crashed with status {self._process.returncode}") from None
        finally:
            self.deadline, self._abandoned = math.inf, None
        if isinstance(reply, WsidaskError):
            raise reply
        return reply

    def _stop_if_abandoned(self) -> None:
        if self._abandoned and self._abandoned.is_set():
            raise CancelledError

    def _watch(self) -> None:
        while self._process.poll() is None:
            time.sleep(0.25)
            abandoned = self._abandoned
            if time.monotonic() > self.deadline or (abandoned and abandoned.is_set()):
                self.overdue = True
                self._process.kill()


@contextmanager
def isolated(work: Callable[[], Iterator[object]]) -> Iterator[Iterator[Any]]:
    """Run a picklable generator function in a child process. It must not yield None."""
    decoder = _take()
    try:
        yield decoder.steps(work)
    finally:
        decoder.deadline = time.monotonic() + _IDLE_SECONDS
        _idle.append(decoder)


def close_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().close()


def _take() -> _Decoder:
    with suppress(IndexError):
        while not (decoder := _idle.pop()).alive():
            decoder.close()
        return decoder
    return _Decoder()


def _send(message: object, pipe: Any) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def explained(error: Exception) -> WsidaskError:
    """An error that may leave the decoder. The text of any other could quote the file's header."""
    if isinstance(error, WsidaskError):
        return error
    if isinstance(error, MemoryError):
        return SlideSetupError("its decoder ran out of memory")
    return SlideError(f"its decoder failed with {type(error).__name__}")


def serve() -> None:
    """The child's life: start the generator that is sent, or step the current one, until the parent goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies: BinaryIO = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a codec prints must not be taken for a reply.
    steps: Iterator[object] = iter(())
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        work = pickle.load(sys.stdin.buffer)
        try:
            steps = work() if work else steps
            reply = next(steps, None)
        except Exception as error:
            reply = explained(error)
        _send(reply, replies)
