"""The GPU path, with the CPU as its device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.encoding.tiles import batch
from wsidask.errors import InputError

torch = pytest.importorskip("torch")

from wsidask.encoding import gpus  # noqa: E402
from wsidask.encoding.architectures import Network  # noqa: E402

TILES = np.random.default_rng(0).integers(256, size=(90, 8, 8, 3), dtype=np.uint8)


def network(calls, most=1000, after=lambda features: features):
    """A linear model that notes each batch, and has the memory for `most` tiles."""

    def pool(module, pixels):
        if len(pixels) > most:
            raise torch.OutOfMemoryError
        calls.append((id(module), len(pixels)))
        return after(module(pixels[:, :, 0, :8].flatten(1)))

    torch.manual_seed(0)
    return Network(torch.nn.Linear(24, 16).requires_grad_(False), lambda tiles: tiles / 255, pool)


@pytest.mark.parametrize(
    ("cuda", "apple", "expected"), [(2, False, ["cuda:0", "cuda:1"]), (0, True, ["mps"]), (0, False, [])]
)
def test_every_visible_gpu_is_used(monkeypatch, cuda, apple, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda > 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)
    assert gpus.devices() == expected


def test_threads_share_batches_of_one_size_on_a_copy_for_each_device():
    calls = []
    model = network(calls, most=16)
    expected = model._replace(pool=network([]).pool).features(torch.from_numpy(TILES))
    pool = gpus.Pool(model, ["cpu", "cpu"], "float32")
    assert len({module for module, _ in calls}) == 2
    calls.clear()
    with ThreadPoolExecutor(30) as threads:
        found = np.concatenate(list(threads.map(pool, np.split(TILES, 30))))
    assert np.allclose(found, expected, atol=1e-6)
    assert {size for _, size in calls} == {8}
    assert pool(TILES[:0]).shape == (0, 16)
    assert pool(batch(96, 3)).shape == (3, 16)


@pytest.mark.parametrize(("most", "expected"), [(1000, 64), (100, 32), (3, 1), (1, 1)])
def test_the_batch_is_sized_to_memory(most, expected):
    assert gpus.Replica(network([], most), "cpu", "float32").batch == expected


def test_a_model_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="does not fit in the free memory of cpu"):
        gpus.Replica(network([], 0), "cpu", "float32")


def test_the_cards_precision_is_used_unless_it_overflows():
    assert gpus.Replica(network([]), "cpu", "bfloat16").precision == torch.bfloat16
    assert gpus.Replica(network([]), "cpu", "float16").precision == torch.float16
    assert gpus.Replica(network([], after=lambda x: x * 1e7), "cpu", "float16").precision == torch.float32


def test_a_fault_reaches_its_caller_and_the_pool_goes_on():
    pool = gpus.Pool(network([]), ["cpu"], "float32")
    with pytest.raises(RuntimeError):
        pool(TILES[:2, :4, :4])
    assert pool(TILES[:2]).shape == (2, 16)
