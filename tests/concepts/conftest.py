import pytest

from tests.concepts.planted import LIKE, UNLIKE, planted_archive


@pytest.fixture(scope="package")
def archive(tmp_path_factory):
    return planted_archive(tmp_path_factory.mktemp("planted") / "store.zarr")


@pytest.fixture(scope="package")
def concept(archive):
    return archive.learn(LIKE, UNLIKE, name="sought")
