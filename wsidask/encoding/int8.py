"""A model's matrix products in 8-bit integers, which a CPU does at least twice as fast as floats.

Weights are rounded once. Inputs are rounded as they come, each token with a step of its own. Before that each
input channel is centred, and its range is shared with its weights (Xiao et al. 2023, SmoothQuant).
"""

import platform
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

from wsidask.encoding import int8_kernels as kernels
from wsidask.encoding.architectures import Network
from wsidask.encoding.int8_kernels import Bytes, Floats
from wsidask.encoding.probe import LEAST_COSINE, agree, probe_tiles
from wsidask.progress import log

_FEWEST_INPUTS = 64
"""A layer with fewer gains too little."""


def quantise(network: Network) -> bool:
    """Change a network's large layers to integers, unless its features would then stray. Says which."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    module, tiles = network.module, torch.from_numpy(probe_tiles(0))
    layers = {name: layer for name, layer in module.named_modules() if _suits(layer)}
    spreads: dict[nn.Module, tuple[Any, Any]] = {}

    def note(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        channels = inputs[0].movedim(-1 if isinstance(layer, nn.Linear) else 1, -1).flatten(0, -2)
        spreads[layer] = channels.mean(0), channels.std(0, correction=0)

    hooks = [layer.register_forward_pre_hook(note) for layer in layers.values()]
    expected = network.features(tiles)
    for hook in hooks:
        hook.remove()
    _shorten_last_block(network, tiles[:1], expected[:1])
    checks = torch.from_numpy(probe_tiles(1))
    expected = network.features(checks)
    layers = {name: layer for name, layer in layers.items() if layer in spreads}
    # On glass the tokens hardly differ, and what the first MLP makes of their rounding would add up.
    layers.pop(next((name for name in layers if ".mlp." in name), ""), None)
    for name, layer in layers.items():
        kind = Linear if isinstance(layer, nn.Linear) else Convolution
        module.set_submodule(name, kind(layer, *spreads[layer]))
    if agree(network.features(checks), expected):
        return True
    log.info("in 8 bits the model's features have a cosine under %g, so it runs in float32", LEAST_COSINE)
    for name, layer in layers.items():
        module.set_submodule(name, layer)
    return False


def _suits(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
        if not plain or isinstance(layer.padding, str):
            return False
    elif type(layer) is not nn.Linear:
        return False
    outputs, inputs = layer.weight.shape[:2]
    return bool(inputs >= _FEWEST_INPUTS and inputs % kernels.DEPTH == outputs % kernels.COLUMNS == 0)


def _shorten_last_block(network: Network, tiles: Any, expected: Any) -> None:
    """Give a transformer's last MLP only the class token, if the features depend on no other."""
    mlps = [layer for name, layer in network.module.named_modules() if name.endswith(".mlp")]
    if mlps:
        hook = mlps[-1].register_forward_pre_hook(_first_token)
        if not torch.allclose(network.features(tiles), expected, atol=1e-4 * float(expected.abs().max())):
            hook.remove()


def _first_token(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (inputs[0][:, :1], *inputs[1:]) if inputs[0].ndim == 3 else inputs


@cache
def _plain_avx2() -> bool:
    """Whether our kernel is the quicker. oneDNN is, on a processor with instructions for neural networks."""
    features = get_host_cpu_features()
    return bool(features.get("avx2")) and not (features.get("avx512vnni") or features.get("avxvnni"))


class Product:
    """Rounded weights and a bias, to be multiplied with rounded rows."""

    def __init__(self, weights: Floats, bias: Floats, *, own_kernel: bool) -> None:
        rounded, steps = kernels.round_weights(weights)
        self._terms = np.stack([rounded.sum(1), steps, bias], dtype=np.float32)
        self._own_kernel = own_kernel
        if own_kernel:
            self._packed = kernels.pack(rounded)
        else:
            self._packed = torch.ops.onednn.qlinear_prepack(torch.from_numpy(rounded), None)
            self._steps, self._zeros = torch.from_numpy(steps), torch.zeros(len(steps), dtype=torch.long)

    def __call__(self, rows: Bytes, steps: Floats, zeros: Floats) -> Any:
        if self._own_kernel:
            if (count := len(rows)) < kernels.ROWS:
                again = np.arange(kernels.ROWS) % count
                rows, steps, zeros = rows[again], steps[again], zeros[again]
            return torch.from_numpy(kernels.multiply(rows, steps, zeros, self._packed, self._terms)[:count])
        weights, output = (self._packed, self._steps, self._zeros, None), (1.0, 0, torch.float32)
        result = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(rows), 1.0, 0, *weights, *output, "none", [], ""
        )
        kernels.finish(result.numpy(), steps, zeros, self._terms)
        return result


class Linear(nn.Module):  # type: ignore[misc]
    """Stands in for a linear layer, given the mean and the deviation of each of its inputs."""

    def __init__(self, layer: nn.Linear, centre: Any, deviation: Any) -> None:
        super().__init__()
        weights, factors = layer.weight, _balance(layer.weight, deviation)
        bias = weights @ centre + (0 if layer.bias is None else layer.bias)
        self._centre, self._factors = centre.numpy(), factors.numpy()
        self._product = Product((weights / factors).numpy(), bias.numpy(), own_kernel=_plain_avx2())
        self.weight = weights.new_empty(0)  # Models ask a layer's weights for their type and device.

    def forward(self, values: Any) -> Any:
        rows = np.ascontiguousarray(values.numpy()).reshape(-1, len(self._centre))
        result = self._product(*kernels.round_rows(rows, self._centre, self._factors))
        return result.view(*values.shape[:-1], -1)


class Convolution(nn.Module):  # type: ignore[misc]
    """Stands in for a convolution, as a product with a row for each window. A tile has one step."""

    def __init__(self, layer: nn.Conv2d, centre: Any, deviation: Any) -> None:
        super().__init__()
        channels_last = layer.weight.permute(0, 2, 3, 1)
        factors = _balance(channels_last.flatten(0, 2), centre.hypot(deviation))
        weights, self._factors = (channels_last / factors).flatten(1).numpy(), factors.numpy()
        bias = np.zeros(len(weights), np.float32) if layer.bias is None else layer.bias.numpy()
        # Inputs are not centred, since padding is zero. So the bias makes up for the weights' rounding.
        rounded, steps = kernels.round_weights(weights)
        bias = bias + (weights - rounded * steps[:, None]) @ np.resize(
            (centre * factors).numpy(), weights.shape[1]
        )
        self._product = Product(weights, bias, own_kernel=_plain_avx2())
        self._window, self._stride, self._padding = layer.kernel_size, layer.stride, layer.padding

    def forward(self, values: Any) -> Any:
        maps = [self._convolve(np.ascontiguousarray(one)) for one in values.permute(0, 2, 3, 1).numpy()]
        return torch.stack(maps).permute(0, 3, 1, 2)

    def _convolve(self, values: Floats) -> Any:
        (height, width, channels), (top, left) = values.shape, self._padding
        rounded, step, zero = kernels.round_rows(
            (values * self._factors).reshape(1, -1), *_unchanged(values.size)
        )
        padded = np.full((height + 2 * top, width + 2 * left, channels), zero[0], np.uint8)
        padded[top : top + height, left : left + width] = rounded.reshape(values.shape)
        windows = sliding_window_view(padded, (*self._window, channels))[
            :: self._stride[0], :: self._stride[1]
        ]
        rows = windows.copy().reshape(-1, windows[0, 0].size)
        return self._product(rows, step.repeat(len(rows)), zero.repeat(len(rows))).view(
            *windows.shape[:2], -1
        )


def _balance(weights: Any, spread: Any) -> Any:
    """For each input channel, a factor that makes it and its weights, once divided by it, equally large."""
    strengths = weights.norm(dim=0)
    # A channel that hardly varied on the probe may do so on tissue.
    factors = ((strengths + 1e-3 * strengths.mean()) / (spread + spread.mean() / 2)).sqrt()
    return factors.nan_to_num(1, 1).clamp(min=1e-6)


@cache
def _unchanged(length: int) -> tuple[Floats, Floats]:
    """The centre and the factors that leave a row as it is."""
    return np.zeros(length, np.float32), np.ones(length, np.float32)
