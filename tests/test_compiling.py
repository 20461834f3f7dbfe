import subprocess
import sys

import numba.core.caching

from wsidask.compiling import for_python


def double(number):
    return 2 * number


def test_a_kernel_is_cached_and_still_runs_where_nothing_can_be_written(monkeypatch):
    assert for_python()(double).stats.cache_path

    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    uncached = for_python()(double)
    assert (uncached(21), uncached.stats.cache_path) == (42, None)


def test_editing_a_callee_or_a_constant_in_another_file_leaves_no_stale_kernel(tmp_path):
    package = tmp_path / "kernels"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "outer.py").write_text(
        "from kernels.inner import inner\nfrom wsidask.compiling import for_python\n"
        "@for_python()\ndef outer(number):\n    return inner(number)\n"
    )

    def result_and_cache_hits(operator, factor):
        (package / "constants.py").write_text(f"FACTOR = {factor}\n")
        (package / "inner.py").write_text(
            "from kernels import (\n    constants,\n)\nfrom wsidask.compiling import for_kernels\n"
            f"@for_kernels()\ndef inner(number):\n    return number {operator} constants.FACTOR\n"
        )
        program = "from kernels.outer import outer; print(outer(10), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    assert result_and_cache_hits("*", 2) == ["20", "0"]
    assert result_and_cache_hits("*", 2) == ["20", "1"]
    assert result_and_cache_hits("+", 2) == ["12", "0"]
    assert result_and_cache_hits("+", 3) == ["13", "0"]
