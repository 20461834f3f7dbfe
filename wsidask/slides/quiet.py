"""Keeps parsers from logging about a bad file: its fault becomes one error, and headers may name patients."""

import logging
from contextvars import ContextVar

_quiet = ContextVar("quiet", default=False)

for _library in "tifffile", "imagecodecs", "pydicom":
    logging.getLogger(_library).addFilter(lambda _: not _quiet.get())


class quietly:
    """Inside this block, and in this thread alone, those libraries log nothing."""

    def __enter__(self) -> None:
        self._token = _quiet.set(True)

    def __exit__(self, *_: object) -> None:
        _quiet.reset(self._token)
