"""How loops are compiled with Numba, and cached on disk."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol, cast

import numba
import xxhash
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


class Compiler(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


def for_python(**options: bool) -> Compiler:
    """Compiles functions that Python calls, and caches them on disk."""

    def compiler[Function: Callable[..., Any]](function: Function) -> Function:
        compiled = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        with suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
            compiled._cache = _KernelCache(function)
        return cast(Function, compiled)

    return compiler


def for_kernels(**options: bool) -> Compiler:
    """Compiles functions that only compiled ones call. They are cached as part of those."""
    return cast(
        Compiler, numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    )


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache watches only a kernel's file, though callees and constants are compiled into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = source_stamp(function.__module__, function.__code__.co_filename)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba's own first imports its whole compiler and SciPy. Compiled code needs only its runtime."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def source_stamp(module: str, file: str) -> str:
    """A hash of a module's source, and of every module of its package that it imports, at any remove."""
    root, sources, pending = Path(file).parents[module.count(".")], dict[str, str](), [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imported = _read_module(root, name)
            pending += [other for other in imported if other.partition(".")[0] == module.partition(".")[0]]
    return xxhash.xxh3_64_hexdigest("".join(sources.values()).encode())


@cache
def _read_module(root: Path, name: str) -> tuple[str, list[str]]:
    """A module's source, and the dotted names that it imports. A name that is no module has neither."""
    path = root.joinpath(*name.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    source = file.read_text("utf-8") if file.is_file() else ""
    imported = []
    for parent, names in _IMPORT.findall(source):
        imported += [parent, *(f"{parent}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))]
    return source, imported
