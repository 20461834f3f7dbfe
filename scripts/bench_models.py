"""Foundation models: the speed of encoding, and what re-ranking gains and costs.

python scripts/bench_models.py encoding|accuracy|latency|features [--model NAME] [--scratch FOLDER]

WSIDASK_TEST_DATA names the data. Stores are kept in --scratch, if it is given, for the next run.
"""

import argparse
import csv
import os
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import wsidask
from wsidask.encoding import Model
from wsidask.recipe import Recipe

K, CORES = 20, os.process_cpu_count()


def encoding(data, scratch, options):
    """Tiles a second on all cores, against the best of several ways to run eager PyTorch."""
    import torch

    fields = sorted(data.glob("fields/*/*")) + sorted(data.glob("endometrium/*"))
    chosen = np.random.default_rng(0).choice(fields, options.tiles)
    pictures = [Image.open(field).convert("RGB").crop((256, 256, 512, 512)) for field in chosen]
    tiles, model = np.array(pictures), Model.create(Recipe(encoder=options.model))
    model.features(tiles[:1])
    forward, transform = eager_model(options.model)

    def ours():
        with ThreadPoolExecutor(CORES) as threads:
            return np.concatenate(list(threads.map(model.features, np.array_split(tiles, 4 * CORES))))

    def eager(batch):
        torch.set_num_threads(CORES)
        loader = torch.utils.data.DataLoader(
            pictures, batch, collate_fn=lambda some: torch.stack([*map(transform, some)])
        )
        with torch.inference_mode():
            return np.concatenate([forward(pixels).numpy() for pixels in loader])

    ways = {"wsidask": ours} | {f"eager, batches of {n}": lambda n=n: eager(n) for n in (4, 32)}
    seconds, features = dict.fromkeys(ways, np.inf), {}
    for name, way in [*ways.items()] * 2:
        started, features[name] = time.perf_counter(), way()
        seconds[name] = min(seconds[name], time.perf_counter() - started)
    for name, taken in seconds.items():
        print(f"{name:<24}{len(tiles) / taken:6.1f} tiles/s on {CORES} cores")
    own_seconds = seconds.pop("wsidask")
    cosines = (unit(features["wsidask"]) * unit(features["eager, batches of 4"])).sum(1)
    print(f"{min(seconds.values()) / own_seconds:.2f}x; cos {cosines.mean():.4f}, least {cosines.min():.4f}")


def eager_model(name):
    """The model and its transform of a picture, as its library's documentation shows."""
    import timm
    import transformers

    if name.startswith("timm/"):
        module = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
        return module, timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    module = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    return lambda pixels: module(pixels).pooler_output, lambda p: processor(
        p, return_tensors="pt"
    ).pixel_values[0]


def accuracy(data, scratch, options):
    """Precision@20 by the protocols of bench_accuracy.py, with the codes alone and re-ranked."""
    for name, (archive, queries, label) in labelled_sets(data, scratch).items():
        chosen = np.random.default_rng(0).permutation(queries)[: options.queries]
        shares = np.array(
            [
                [
                    np.mean(
                        [
                            label(hit.url) == label(query)
                            for hit in archive.search(query, mpp=1.0, k=K, per_slide=1, rerank=rerank)
                        ]
                    )
                    for rerank in (None, options.model)
                ]
                for query in chosen
            ]
        )
        (codes, reranked), error = shares.mean(0), np.diff(shares).std() / len(shares) ** 0.5
        print(
            f"{name}, {len(chosen)} queries: codes {codes:.3f}, re-ranked {reranked:.3f} ± {error:.3f}",
            flush=True,
        )


def latency(data, scratch, options):
    """Seconds for queries of 4 x 4 tiles once the model is loaded: with nothing in memory, and again."""
    store = index(data / "fields", scratch / "fields.zarr", tile_px=256).url
    slides = [path.name for path in sorted(data.glob("fields/*/*"))[::31]]
    wsidask.open(store).search(
        wsidask.Region(slides[0], 0, 0, 1024, 1024), k=1, where={"slide_id": slides[1]}, rerank=options.model
    )
    for slide in slides:
        archive, times = wsidask.open(store), []
        for _ in range(2):
            started = time.perf_counter()
            archive.search(wsidask.Region(slide, 0, 0, 1024, 1024), rerank=options.model)
            times.append(time.perf_counter() - started)
        print(f"{slide}: first {times[0]:.2f} s, again {times[1]:.2f} s")


def features(data, scratch, options):
    """The share of the 20 tiles of greatest cosine that a search for one tile's features returns."""
    archives = {"Endometrium": index(data / "endometrium", scratch / "endometrium.zarr", tile_px=256)}
    archives["Fields, 96 px"] = index(data / "fields", scratch / "small-tiles.zarr", tile_px=96)
    for name, archive in archives.items():
        tables = [archive.features(slide) for slide, entry in archive.entries.items() if entry.tiles]
        rows = np.concatenate([table.X for table in tables])
        tiles = np.array(
            [f"{s} {x:.0f} {y:.0f}" for t in tables for s, x, y in t.obs[["slide_id", "x", "y"]].values]
        )
        for rerank in None, "features":
            found, started = [], time.perf_counter()
            for vector in np.random.default_rng(0).permutation(rows)[: options.queries or 100]:
                hits = archive.search(features=vector, k=K, per_slide=K, rerank=rerank)
                best = tiles[np.argsort(-unit(rows) @ vector)[:K]]
                found.append(np.isin(best, [f"{hit.slide_id} {hit.x} {hit.y}" for hit in hits]).mean())
            seconds = (time.perf_counter() - started) / len(found)
            print(
                f"{name}, {len(rows):,} tiles, rerank={rerank}: {np.mean(found):.3f} in {seconds:.2f} s",
                flush=True,
            )


def labelled_sets(data, scratch):
    """By name: an archive, the files that query it, and a function from a file to its label."""
    if not (scratch / "pcam").exists():
        with tarfile.open(data / "pcam.tar.gz") as packed:
            packed.extractall(scratch, filter="data")
    with (data / "tables/endometrium.csv").open(newline="") as table:
        labels = {row["slide"]: row["label"] for row in csv.DictReader(table)}
    return {
        "Endometrium": (
            index(data / "endometrium", scratch / "endometrium.zarr", tile_px=256),
            [data / "endometrium" / name for name in labels],
            lambda file: labels[Path(file).name],
        ),
        "PCam": (
            index(scratch / "pcam/archive", scratch / "pcam.zarr", tile_px=96),
            sorted(scratch.glob("pcam/queries/*/*")),
            lambda file: Path(file).parent.name,
        ),
    }


def index(folder, store, tile_px):
    return wsidask.index(folder, store, mpp=1.0, mask="none", tile_px=tile_px, keep_features=True)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main():
    benchmarks = {benchmark.__name__: benchmark for benchmark in (encoding, accuracy, latency, features)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--tiles", type=int, default=64, help="to encode")
    parser.add_argument("--queries", type=int, help="a seeded subset of so many")
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    if not (data := os.environ.get("WSIDASK_TEST_DATA")):
        parser.error("set WSIDASK_TEST_DATA to the folder of real data")
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[options.benchmark](Path(data), options.scratch or Path(scratch), options)


if __name__ == "__main__":
    main()
