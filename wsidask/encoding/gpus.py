"""A model on GPUs: each has its own copy, fed by its own threads from one queue of tiles."""

import copy
import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import torch

from wsidask.encoding.architectures import Network
from wsidask.encoding.encoder import Features, Tiles
from wsidask.encoding.probe import agree, probe_tiles
from wsidask.errors import InputError
from wsidask.progress import log

LARGEST_BATCH = 64
"""Some 16,000 tokens. A batch that is not full is padded, so a larger one would slow small queries."""
FEEDERS = 2
"""Threads for each GPU: one gathers and sends a batch while the other's is computed."""


def devices() -> list[str]:
    """The GPUs that this process can see: NVIDIA's and AMD's, or else Apple's."""
    found = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return found if torch.cuda.is_available() else ["mps"] * torch.backends.mps.is_available()


class Replica:
    """A copy of a model on one device. Batches have one size, since the arithmetic varies with it."""

    def __init__(self, network: Network, device: str, precision: str) -> None:
        self.device, self.precision, self.batch = torch.device(device), torch.float32, 1
        self._turn = threading.Lock()
        try:
            self._network = network._replace(module=copy.deepcopy(network.module).to(self.device))
            probes = probe_tiles(0)[:1]
            expected, self.precision = torch.from_numpy(self.run(probes)), self._supported(precision)
            if not agree(torch.from_numpy(self.run(probes)), expected):
                self.precision = torch.float32
            self.batch = self._largest_batch(probes)
        except torch.OutOfMemoryError:
            raise InputError(
                f"the model does not fit in the free memory of {device}; free that GPU, "
                "or leave it out of CUDA_VISIBLE_DEVICES"
            ) from None

    def run(self, tiles: Tiles) -> Features:
        """The features of at most one batch of tiles."""
        pinned = self.device.type == "cuda"
        staged = torch.zeros((self.batch, *tiles.shape[1:]), dtype=torch.uint8, pin_memory=pinned)
        staged[: len(tiles)] = torch.from_numpy(tiles)
        lowered = torch.autocast(self.device.type, self.precision, self.precision != torch.float32)
        with self._turn, torch.inference_mode(), lowered:
            features = self._network.features(staged.to(self.device, non_blocking=pinned))
        return np.asarray(features[: len(tiles)].cpu())

    def _supported(self, precision: str) -> Any:
        """The card's precision, except that a GPU older than bfloat16 gets float32."""
        if precision == "bfloat16" and self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.get_device_capability(self.device)[0] >= 8 else torch.float32
        return getattr(torch, precision)

    def _largest_batch(self, tiles: Tiles) -> int:
        """Half of the largest power of two that fits in memory, so that other users of it have room."""
        self.batch = 2 * LARGEST_BATCH
        while self.batch > 2:
            with suppress(torch.OutOfMemoryError):
                self.run(tiles)
                break
            self.batch //= 2
        return self.batch // 2


class Pool:
    """Turns tiles into features for any number of threads, whose tiles share batches."""

    def __init__(self, network: Network, names: list[str], precision: str) -> None:
        self.replicas = [Replica(network, name, precision) for name in names]
        self._waiting = SimpleQueue[tuple[Tiles, Future[Features]]]()
        self._gathering = threading.Lock()
        for replica in self.replicas:
            log.info("the model runs on %s in %s, %d tiles at a time", *_facts(replica))
            for _ in range(FEEDERS):
                threading.Thread(target=self._feed, args=(replica,), daemon=True).start()

    def __call__(self, tiles: Tiles) -> Features:
        if not len(tiles):
            return self.replicas[0].run(tiles)
        rows = [Future[Features]() for _ in tiles]
        for waiting in zip(tiles, rows, strict=True):
            self._waiting.put(waiting)
        return np.stack([row.result() for row in rows])

    def _feed(self, replica: Replica) -> None:
        while True:
            batch = self._gather(replica.batch)
            for shape in {tile.shape for tile, _ in batch}:  # Stores with other tiles may share the model.
                tiles, rows = zip(*(waiting for waiting in batch if waiting[0].shape == shape), strict=True)
                try:
                    features = replica.run(np.stack(tiles))
                except Exception as error:  # It is raised in each thread that waits for this batch.
                    for row in rows:
                        row.set_exception(error)
                else:
                    for row, values in zip(rows, features, strict=True):
                        row.set_result(values)

    def _gather(self, most: int) -> list[tuple[Tiles, Future[Features]]]:
        """Wait for a tile, then take those that follow it closely."""
        with self._gathering:
            batch = [self._waiting.get()]
            with suppress(Empty):
                while len(batch) < most:
                    batch.append(self._waiting.get(timeout=0.005))
            return batch


def _facts(replica: Replica) -> tuple[str, str, int]:
    return str(replica.device), str(replica.precision).removeprefix("torch."), replica.batch
