import numpy as np
import pytest

from tests.evaluation.archives import build, line
from tests.support import run_cli
from wsidask import CodeMatrix, Region
from wsidask.errors import InputError
from wsidask.maps import similarity_map


@pytest.fixture
def archive(tmp_path):
    return build(tmp_path, {"a": CodeMatrix(line([0, 16, 48, 0]).codes, [[1, 1, 1, 0]]), "b": line([8, 64])})


def test_similarity_is_the_share_of_bits_in_common_with_the_nearest_query_tile(archive):
    own = similarity_map("a", box=(0, 0, 256, 256), archive=archive)
    assert np.array_equal(own, [[1, 48 / 64, 16 / 64, np.nan]], equal_nan=True)
    assert own.query_cells.tolist() == [[True, False, False, False]]
    other = similarity_map("a", Region("b"), archive=archive.url)
    assert np.array_equal(other, [[56 / 64, 56 / 64, 48 / 64, np.nan]], equal_nan=True)
    assert not other.query_cells.any()


def test_options_of_the_pixel_map_are_refused(archive):
    with pytest.raises(InputError, match="--metric does not apply"):
        similarity_map("a", box=(0, 0, 9, 9), archive=archive, metric="l2")


def test_the_command_draws_a_slide_whose_pixels_are_not_to_be_had(archive, tmp_path):
    query = "--query-slide", "a", "--box", "0,0,9,9"
    done = run_cli(
        "map", "b", "--store", archive.url, *query, "-o", "b.svg", "--array", "b.csv", cwd=tmp_path
    )
    assert "without a thumbnail" in done.stderr
    assert (tmp_path / "b.csv").read_text() == "0.875000,0.000000\n"
    assert "Hamming" in (tmp_path / "b.svg").read_text()
