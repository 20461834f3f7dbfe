"""The log of who saw which slide: a JSON object a line."""

import os
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock

import msgspec

from wsidask.errors import StorageError

REPEAT_S = 300
"""Panning over a slide takes hundreds of requests. What one user repeats within this time is one line."""


class AuditLog:
    def __init__(self, file: Path | None) -> None:
        """With no file, nothing is logged."""
        self._file, self._lock = file, Lock()
        self._logged: set[tuple[str, str, str]] = set()
        self._since = time.monotonic()
        self._append(b"")

    def record(self, user: str, action: str, slides: Iterable[str]) -> None:
        """Call this before answering: what cannot be logged is not shown."""
        if not self._file:
            return
        with self._lock:
            if time.monotonic() > self._since + REPEAT_S:
                self._logged, self._since = set(), time.monotonic()
            if new := sorted({(user, action, slide) for slide in slides} - self._logged):
                now = datetime.now(UTC).isoformat(timespec="seconds")
                lines = [{"time": now, "user": user, "action": action, "slide": slide} for *_, slide in new]
                self._append(msgspec.json.Encoder().encode_lines(lines))
                self._logged.update(new)

    def _append(self, lines: bytes) -> None:
        """The file is opened each time, so that it can be rotated by renaming it."""
        if not self._file:
            return
        try:
            with open(self._file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                log.write(lines)
        except OSError as error:
            raise StorageError(f"the audit log {self._file} cannot be written: {error.strerror}") from None
