"""How much marks help, on real tissue. The marks are simulated from each data set's labels.

python scripts/bench_concepts.py [refine] [maps] [ask] [unhashed] [--stores FOLDER]

WSIDASK_TEST_DATA names the data. Stores that are already in --stores are used again.
"""

import argparse
import csv
import os
import tarfile
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
from map_accuracy import tumour_shares
from PIL import Image
from sklearn.metrics import roc_auc_score

import wsidask
from wsidask import Region
from wsidask.demo import write_slide

K = 20
ROUND, ROUNDS = 10, 16


class Sets:
    """Each data set as an archive, a label for each of its slides, and pairs of a query and its label."""

    def __init__(self, data, folder):
        self.data, self.folder = data, folder

    def index(self, source, name, **recipe):
        return wsidask.index(source, self.folder / f"{name}.zarr", mask="none", progress=False, **recipe)

    @cached_property
    def pcam(self):
        if not (self.folder / "pcam").exists():
            with tarfile.open(self.data / "pcam.tar.gz") as packed:
                packed.extractall(self.folder, filter="data")
        archive = self.index(self.folder / "pcam/archive", "pcam", mpp=1.0, tile_px=96)
        labels = {name: Path(entry.url).parent.name for name, entry in archive.entries.items()}
        queries = sorted(self.folder.glob("pcam/queries/*/*"))
        return archive, labels, [(path, path.parent.name) for path in queries]

    def fields(self, name, source):
        """Each image queries the others."""
        with (self.data / f"tables/{name}.csv").open(newline="") as table:
            labels = {row["slide"]: row["label"] for row in csv.DictReader(table)}
        archive = self.index(self.data / source, name, mpp=1.0, tile_px=256)
        return archive, labels, [(self.data / source / slide, label) for slide, label in labels.items()]

    def all(self):
        yield "PCam", self.pcam
        yield "Endometrium", self.fields("endometrium", "endometrium")
        yield "Osteosarcoma", self.fields("osteosarcoma", "fields/osteosarcoma")


def refine(sets, options):
    """Mark the first 20 hits by their labels. Then the precision of the next 20, without and with them."""
    for title, (archive, labels, queries) in sets.all():
        k, shares = min(K, len(labels) // 6), []
        for query, label in queries[:: options.step]:
            hits = archive.search(query, mpp=1.0, k=2 * k, per_slide=1)
            like = [hit for hit in hits[:k] if labels[hit.slide_id] == label]
            unlike = [hit for hit in hits[:k] if labels[hit.slide_id] != label]
            refined = archive.search(query, mpp=1.0, k=k, per_slide=1, like=like, unlike=unlike)
            left = list(labels.values()).count(label) - len(like) - (query.name in labels)
            right = (sum(labels[hit.slide_id] == label for hit in some) for some in (hits[k:], refined))
            shares.append([count / k for count in (*right, min(left, k))])
        plain, marked, possible = np.mean(shares, axis=0)
        yield f"{title}, next {k}: {plain:.3f} unmarked, {marked:.3f} marked, {possible:.3f} possible"


def unhashed(sets, options):
    """Precision@20 of a picture's code matrix, and of the picture itself, whose bits have weights."""
    for title, (archive, labels, queries) in sets.all():
        shares = []
        for path, label in queries[:: options.step]:
            others = {"slide_id": wsidask.Not(path.name)}
            forms = archive.query(path, mpp=1.0).matrix, path
            found = (archive.search(form, mpp=1.0, k=K, per_slide=1, where=others) for form in forms)
            shares.append([np.mean([labels[hit.slide_id] == label for hit in hits]) for hits in found])
        (plain, weighted), error = np.mean(shares, axis=0), np.diff(shares).std() / len(shares) ** 0.5
        yield f"{title}: {plain:.3f} hashed, {weighted:.3f} unhashed (standard error of the gain {error:.3f})"


def maps(sets, options):
    """Mark ten tiles of 64 µm that are tumour and ten that are not. The AUC of the field's other tiles."""
    slides, shares, cell_px = sets.folder / "bcss", {}, 256
    slides.mkdir(exist_ok=True)
    for field in sorted(sets.data.glob("fields/bcss/*")):
        if not (slide := slides / f"{field.stem}.tiff").exists():
            write_slide(slide, np.asarray(Image.open(field).convert("RGB")), 0.25)
        mask = np.asarray(Image.open(sets.data / "masks/bcss" / field.name).convert("L")) >= 128
        shares[slide.name] = tumour_shares(mask, cell_px)
    for encoder in "texture", "histogram":
        archive = sets.index(slides, f"bcss-{encoder}", tile_px=64, encoder=encoder)
        areas = np.zeros((len(shares), options.seeds))
        for (field, seed), _ in np.ndenumerate(areas):
            (name, share), random = list(shares.items())[field], np.random.default_rng(seed)
            cells = [random.permutation(np.argwhere(kind))[:10] for kind in (share > 0.9, share < 0.1)]
            marks = [[Region(name, x, y, cell_px, cell_px) for y, x in some * cell_px] for some in cells]
            found = wsidask.similarity_map(name, archive.learn(*marks), archive=archive)
            rest = np.ones(share.shape, bool)
            rest[tuple(np.concatenate(cells).T)] = False
            areas[field, seed] = roc_auc_score(share[rest] >= 0.5, found.similarity[rest])
        yield f"BCSS, {encoder}: AUC {areas.mean():.3f}; by field {areas.mean(1).round(3)}"


def ask(sets, options):
    """From two marks of each kind, add ten a round: suggested, or at random. AUC on other slides."""
    for title, (archive, labels, _) in list(sets.all())[:2]:
        taught, tested = sorted(labels)[::2], sorted(labels)[1::2]
        shape, side = archive.codes(taught[0]).shape, archive.recipe.tile_px
        tiles = [Region(n, c * side, r * side, side, side) for n in taught for r, c in np.ndindex(shape)]
        codes = np.concatenate([archive.codes(name).codes.ravel() for name in tested])
        for label in sorted(set(labels.values()) - {"normal"}):
            sought = {name for name in labels if labels[name] == label}
            truth = np.repeat([name in sought for name in tested], np.prod(shape))
            curves = np.zeros((2, ROUNDS + 1))
            for seed, suggested in np.ndindex(options.seeds, 2):
                order = [tiles[n] for n in np.random.default_rng(seed).permutation(len(tiles))]
                for step, concept in enumerate(teach(archive, order, sought, taught if suggested else None)):
                    area = roc_auc_score(truth, -concept.classifier.distances(codes))
                    curves[suggested, step] += area / options.seeds
            marks = 4 + ROUND * np.arange(ROUNDS + 1)
            needed = np.interp(curves[0, [4, 8, 16]], np.maximum.accumulate(curves[1]), marks, right=np.nan)
            pairs = zip(marks[[4, 8, 16]], curves[0, [4, 8, 16]], needed, strict=True)
            yield f"{title}, {label}: " + "; ".join(f"AUC {a:.3f}: {n:.0f} for {m}" for m, a, n in pairs)


def teach(archive, tiles, sought, suggest_among):
    """The concept after each round. The marks are `tiles` in order, unless it may suggest its own."""
    marks = [t for t in tiles if t.slide in sought][:2] + [t for t in tiles if t.slide not in sought][:2]
    others = [tile for tile in tiles if tile not in marks]
    for done in range(ROUNDS + 1):
        concept = archive.learn(
            *([m for m in marks if (m.slide in sought) == like] for like in (True, False))
        )
        yield concept
        if suggest_among:
            marks += [
                t.to_region() for t in archive.suggest(concept, ROUND, where={"slide_id": suggest_among})
            ]
        else:
            marks += others[ROUND * done : ROUND * (done + 1)]


def main():
    protocols = {protocol.__name__: protocol for protocol in (refine, maps, ask, unhashed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("protocols", nargs="*", choices=list(protocols), help="by default all")
    parser.add_argument("--stores", type=Path, help="where to keep the stores")
    parser.add_argument("--step", type=int, default=1, help="use only every so many queries")
    parser.add_argument("--seeds", type=int, default=10, help="draws of the marks")
    options = parser.parse_args()
    if not (data := os.environ.get("WSIDASK_TEST_DATA")):
        parser.error("set WSIDASK_TEST_DATA to the folder of real data")
    with tempfile.TemporaryDirectory() as scratch:
        sets = Sets(Path(data), options.stores or Path(scratch))
        for name in options.protocols or protocols:
            for line in protocols[name](sets, options):
                print(line, flush=True)


if __name__ == "__main__":
    main()
