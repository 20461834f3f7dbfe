"""How this package's loops are compiled. That fixes the order of each sum, whatever the batch."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: _Function) -> _Function:
    """For a function that Python calls."""
    return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def step(function: _Function) -> _Function:
    """For a function that only compiled ones call. It is cached as part of them."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))
