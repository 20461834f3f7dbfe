import pytest

from tests.support import running_cluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """Two workers that tests share, and so must leave running."""
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running
