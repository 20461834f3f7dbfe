from types import SimpleNamespace

import pytest


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """Somewhere to put a store: its `url`, and the `keywords` that reach it."""
    if request.param == "disk":
        return SimpleNamespace(url=str(tmp_path / "store.zarr"), options=None, keywords={})
    s3 = request.getfixturevalue("s3")
    return SimpleNamespace(
        url=f"{s3.url}/store.zarr", options=s3.options, keywords={"storage_options": s3.options}
    )
