"""How well similarity maps pick out tumour, on images that have masks.

    python scripts/map_accuracy.py FIELDS MASKS --mpp 0.25

Each of some seeded tumour tiles queries its own image. The score is the area under the ROC curve of the map
against the mask, over the other tiles, of which those that are at least half tumour count as tumour.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import wsidask
from wsidask.demo import write_slide
from wsidask.maps import similarity_map


def tumour_shares(mask, cell_px):
    rows, columns = mask.shape[0] // cell_px, mask.shape[1] // cell_px
    return mask[: rows * cell_px, : columns * cell_px].reshape(rows, cell_px, columns, cell_px).mean((1, 3))


def areas(slide, shares, cell_px, queries, **options):
    for row, column in np.random.default_rng(0).permutation(np.argwhere(shares > 0.9))[:queries]:
        found = similarity_map(slide, box=(column * cell_px, row * cell_px, cell_px, cell_px), **options)
        yield roc_auc_score(shares[~found.query_cells] >= 0.5, found.similarity[~found.query_cells])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fields", type=Path)
    parser.add_argument("masks", type=Path, help="files of the same names, white on tumour")
    parser.add_argument("--mpp", type=float, required=True)
    parser.add_argument("--tile-px", type=int, default=64, help="at 1 µm/px")
    parser.add_argument("--queries", type=int, default=10)
    arguments = parser.parse_args()

    cell_px, recipe = round(arguments.tile_px / arguments.mpp), {"tile_px": arguments.tile_px, "mask": "none"}
    with tempfile.TemporaryDirectory() as folder:
        shares = {}
        for field in sorted(arguments.fields.iterdir()):
            slide = Path(folder, f"{field.stem}.tiff")
            write_slide(slide, np.asarray(Image.open(field).convert("RGB")), arguments.tile_px / cell_px)
            mask = np.asarray(Image.open(arguments.masks / field.name).convert("L")) >= 128
            shares[slide] = tumour_shares(mask, cell_px)
        pairs = product(("histogram", "cooccurrence"), ("l1", "l2", "chi2"))
        methods = {f"{d}, {m}": {"descriptor": d, "metric": m, **recipe} for d, m in pairs}
        for encoder in "texture", "histogram":
            store = Path(folder, f"{encoder}.zarr")
            archive = wsidask.index(list(shares), store, encoder=encoder, workers=1, progress=False, **recipe)
            methods[f"stored codes, {encoder}"] = {"archive": archive}
        print("| map |", " | ".join(slide.stem for slide in shares), "| mean | worst query |")
        print("|---" * (len(shares) + 3) + "|")
        for name, options in methods.items():
            found = [list(areas(s, shares[s], cell_px, arguments.queries, **options)) for s in shares]
            means = [np.mean(scores) for scores in found]
            cells = [*means, np.mean(means), min(map(min, found))]
            print(f"| {name} |", " | ".join(f"{cell:.2f}" for cell in cells), "|")


if __name__ == "__main__":
    main()
