import platform

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="8-bit products need x86-64")

from wsidask.encoding import int8, int8_kernels  # noqa: E402
from wsidask.encoding.architectures import Network  # noqa: E402
from wsidask.encoding.probe import probe_tiles  # noqa: E402


@pytest.mark.parametrize("own_kernel", [True, False])
@settings(max_examples=30)
@given(st.integers(1, 140), st.integers(1, 12), st.integers(1, 3), st.booleans())
def test_the_product_is_exact_even_at_the_extremes(own_kernel, count, steps, blocks, extreme):
    random = np.random.default_rng(count)
    weights = random.normal(size=(16 * blocks, 8 * steps)).astype(np.float32)
    rows = random.integers(256, size=(count, 8 * steps), dtype=np.uint8)
    if extreme:
        weights, rows = np.sign(weights) * (random.random(weights.shape) < 0.7), np.full_like(rows, 255)
    step, zero = random.random(count, np.float32), random.integers(256, size=count).astype(np.float32)
    bias, (rounded, weight_steps) = weights[:, 0].copy(), int8_kernels.round_weights(weights)
    assert np.all(np.abs(rounded * weight_steps[:, None] - weights) <= 0.501 * weight_steps[:, None])
    expected = (rows - zero[:, None].astype(float)) @ rounded.T * step[:, None] * weight_steps + bias
    found = int8.Product(weights, bias, own_kernel=own_kernel)(rows, step, zero)
    assert np.allclose(found.numpy(), expected, atol=0.01)


@given(st.integers(1, 70), st.sampled_from([-9.0, 0.0, 9.0]), st.sampled_from([0.0, 1.0, 1e6]))
def test_a_rounded_row_is_within_half_a_step(length, offset, spread):
    random = np.random.default_rng(length)
    values = (offset + spread * random.normal(size=(3, length))).astype(np.float32)
    centre, factors = random.random((2, length), np.float32)
    rounded, steps, zeros = int8_kernels.round_rows(values, centre, factors)
    errors = (rounded - zeros[:, None]) * steps[:, None] - (values - centre) * factors
    assert np.all(np.abs(errors) <= 0.501 * steps[:, None])
    assert np.all((zeros >= 0) & (zeros <= 255))


@pytest.mark.parametrize(
    "shape", [{"kernel_size": 1, "stride": 2}, {"kernel_size": (3, 5), "padding": (1, 2)}]
)
def test_a_convolution_is_near_pytorchs(shape):
    torch.manual_seed(0)
    with torch.inference_mode():
        layer, values = torch.nn.Conv2d(64, 32, **shape), torch.randn(2, 64, 7, 9)
        found = int8.Convolution(layer, values.mean((0, 2, 3)), values.std((0, 2, 3)))(values)
        assert (found - layer(values)).norm() < 0.02 * layer(values).norm()


@pytest.mark.parametrize("fragile", [False, True])
def test_a_model_that_rounding_would_spoil_stays_in_floats(fragile):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(224, 32)).requires_grad_(False)
    network = Network(module, lambda t: t / 255, lambda m, x: torch.sin(m(x) * (1e4 if fragile else 1)))
    tiles = torch.from_numpy(probe_tiles(2))
    before = network.features(tiles)
    assert int8.quantise(network) is not fragile
    assert torch.equal(network.features(tiles), before) is fragile
