"""How loops are compiled with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, cast

import numba


class Compiler(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


def for_python(**options: bool) -> Compiler:
    """Compiles functions that Python calls, and caches them on disk."""

    def compiler[Function: Callable[..., Any]](function: Function) -> Function:
        compiled = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        with suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
            compiled.enable_caching()
        return cast(Function, compiled)

    return compiler


def for_kernels(**options: bool) -> Compiler:
    """Compiles functions that only compiled ones call. They are cached as part of those."""
    return cast(
        Compiler, numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    )
