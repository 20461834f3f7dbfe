"""Running a foundation model: on every GPU that the process can see, or else on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch

from wsidask.encoding import architectures, gpus, int8
from wsidask.encoding.architectures import Network
from wsidask.encoding.cards import Card
from wsidask.encoding.encoder import Features, Tiles


def start(folder: Path, card: Card, cpu_precision: str) -> Callable[[Tiles], Features]:
    """Load a model, and return a function from tiles to features that any number of threads may call."""
    network = architectures.load(folder, card)
    if devices := gpus.devices():
        return gpus.Pool(network, devices, card.precision)
    if cpu_precision == "int8":
        with _one_thread(), torch.inference_mode():
            int8.quantise(network)
    return partial(_on_cpu, network)


def _on_cpu(network: Network, tiles: Tiles) -> Features:
    """One tile at a time, since the arithmetic varies with the size of a batch."""
    singles = tiles[:, None] if len(tiles) else np.zeros((1, 1, *tiles.shape[1:]), np.uint8)
    with _one_thread(), torch.inference_mode():
        rows = [network.features(torch.from_numpy(single)).numpy() for single in singles]
    return np.concatenate(rows)[: len(tiles)]


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums then have one order, and the cores are left to the worker's other threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
