import numpy as np
import pytest

from tests.search.archives import hits_in, random_matrix, uniform_matrix
from wsidask.errors import InputError, StoreError
from wsidask.matrix import CodeMatrix
from wsidask.search import Part, Shard, pack
from wsidask.search.lists import PostingLists


def test_every_matrix_comes_back():
    rng = np.random.default_rng(0)
    shapes = [(0, 0), (0, 5), (1, 1), (1, 70_000), *rng.integers(1, 40, (40, 2))]
    matrices = [random_matrix(rng, shape, rng.choice([0, 0.05, 0.5, 1])) for shape in shapes]
    matrices.append(CodeMatrix(matrices[-1].codes.T[::-1], matrices[-1].tissue.T[::-1]))
    shard = Shard(pack(matrices))
    assert [shard.matrix(slot) for slot in range(len(shard))] == matrices


def test_the_documented_layout(simulated):
    segment, slot = pack(simulated[:3]), 1
    first, end = segment["slides"][slot : slot + 2]
    blocks = segment["blocks"][first[1] : end[1]].astype(int)
    block, cell = (blocks[:, 2:] >> np.arange(16) & 1).nonzero()
    rows, columns = 4 * blocks[block, 0] + cell // 4, 4 * blocks[block, 1] + cell % 4
    codes, tissue = np.zeros(first[2:], np.uint64), np.zeros(first[2:], bool)
    codes[rows, columns], tissue[rows, columns] = segment["codes"][first[0] : end[0]], True
    assert CodeMatrix(codes, tissue) == simulated[slot]


def test_packing_ignores_the_codes_of_glass(simulated):
    repainted = [CodeMatrix(np.where(m.tissue, m.codes, np.uint64(77)), m.tissue) for m in simulated[:5]]
    first, second = pack(simulated[:5]), pack(repainted)
    assert all(array.flags.c_contiguous for array in first.values())
    assert {name: array.tobytes() for name, array in first.items()} == {
        n: a.tobytes() for n, a in second.items()
    }


@pytest.mark.parametrize(
    ("shape", "fill"), [((2, 2), 1), ((4, 8), 1), ((200, 200), 0.002), ((99, 99), 0.16), ((70, 70), 0.35)]
)
def test_a_tile_takes_at_most_24_bytes(shape, fill):
    rng = np.random.default_rng(0)
    arrays = pack(random_matrix(rng, shape, fill) for _ in range(50))
    assert sum(array.nbytes for array in arrays.values()) <= 24 * len(arrays["codes"])


def test_a_side_past_the_limit_is_refused():
    with pytest.raises(InputError, match="at most 262,144"):
        pack([uniform_matrix((1, 2**18 + 1), 0)])


@pytest.fixture(scope="module")
def arrays(simulated):
    return pack(simulated)


ROUTES = [{"route": "index"}, {"route": "scan"}, {"route": "c2"}, {"whole": True}]


def hits_near(shard, simulated, side, options):
    row, column = np.argwhere(simulated[3].tissue)[200]
    query = simulated[3][row : row + side, column : column + side]
    part = Part(shard, np.arange(600, dtype=np.int32))
    return hits_in([part], query, **{"route": "index", "effort": 0.3} | options)


def noise_like(array):
    return (
        np.random.default_rng(0)
        .integers(0, 256, array.nbytes, np.uint8)
        .view(array.dtype)
        .reshape(array.shape)
    )


@pytest.mark.parametrize("side", [1, 4])
@pytest.mark.parametrize("options", ROUTES)
def test_the_hits_rest_only_on_rows_that_are_checked(arrays, simulated, options, side):
    checked = {name: noise_like(array) for name, array in arrays.items()}

    def check(name, starts, stops):
        assert starts.dtype == stops.dtype == np.int64
        assert np.all((starts >= 0) & (starts <= stops) & (stops <= len(arrays[name])))
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            checked[name][start:stop] = arrays[name][start:stop]

    expected = hits_near(Shard(arrays, check), simulated, side, options)
    assert hits_near(Shard(checked), simulated, side, options) == expected
    assert np.mean(checked["codes"] == arrays["codes"]) < 1 / 3 or options == {"route": "scan"}


@pytest.mark.parametrize("fill", [noise_like, np.zeros_like, lambda array: ~np.zeros_like(array)])
@pytest.mark.parametrize("name", ["codes", "blocks", *PostingLists._fields])
def test_the_index_survives_any_content_until_it_is_checked(arrays, simulated, name, fill):
    def check(asked, starts, stops):
        assert np.all((starts >= 0) & (starts <= stops) & (stops <= len(arrays[asked])))
        if asked == name:
            raise StoreError("altered")

    with pytest.raises(StoreError, match="altered"):
        hits_near(Shard(arrays | {name: fill(arrays[name])}, check), simulated, 4, {})


def test_damage_reaches_the_caller_from_any_thread(arrays):
    def check(name, starts, stops):
        if name == "codes" and stops[-1] == len(arrays[name]):
            raise StoreError("altered")

    with pytest.raises(StoreError, match="altered"):
        hits_in(
            [Part(Shard(arrays, check), np.arange(600, dtype=np.int32))],
            uniform_matrix((1, 1), 0),
            3,
            route="scan",
        )
