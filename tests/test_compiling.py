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
