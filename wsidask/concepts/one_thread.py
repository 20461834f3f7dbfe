"""Small matrices are multiplied several times faster by one thread than by two that wait for each other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_LOCK = threading.RLock()  # The limit is the whole process's, so two threads would restore each other's.


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep NumPy's linear algebra on the calling thread."""
    with _LOCK, _controller().limit(limits=1, user_api="blas"):
        yield
