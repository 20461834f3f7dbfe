"""Retrieval accuracy on real tissue, through the public interface. WSIDASK_TEST_DATA names the data.

python scripts/bench_accuracy.py [PROTOCOL...] [--encoder NAME] [--hasher NAME] [--bits N] [--seed N]
"""

import argparse
import csv
import os
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import tifffile

import wsidask

K = 20
GLASS = 243, 243, 243
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
FIELD_MPP = {"bcss": 0.25, "brecahad": 0.25, "osteosarcoma": 0.5}


def pcam(data, scratch, index, options):
    """The share of the top 20 that has the query's label. Queries come from other slides."""
    with tarfile.open(data / "pcam.tar.gz") as packed:
        packed.extractall(scratch, filter="data")
    archive = index(scratch / "pcam/archive", tile_px=96)
    right = [
        Path(hit.url).parent.name == query.parent.name
        for query in sorted(scratch.glob("pcam/queries/*/*"))
        for hit in archive.search(query, mpp=1.0, k=K, per_slide=1)
    ]
    return {"PCam precision@20": np.mean(right)}


def endometrium(data, scratch, index, options):
    """The same share, with each image as a query of the others."""
    with (data / "tables/endometrium.csv").open(newline="") as table:
        labels = {row["slide"]: row["label"] for row in csv.DictReader(table)}
    archive, right = index(data / "endometrium"), []
    for name, label in labels.items():
        hits = archive.search(data / "endometrium" / name, mpp=1.0, k=K + 1, per_slide=1)
        others = [Path(hit.url).name for hit in hits if Path(hit.url).name != name]
        right += [labels[other] == label for other in others[:K]]
    return {"Endometrium precision@20": np.mean(right)}


def source(data, scratch, index, options):
    """How often a crop of 2 x 2 tiles, cut off the grid, finds its own place first."""
    fields = {path.name: read(path) for path in sorted(data.glob("fields/*/*"))}
    return find_sources("Find the source", index(data / "fields"), fields, 256, options)


def source_scaled(data, scratch, index, options):
    """The same at about 1 µm/px. The fields are then so small that tiles have 96 px."""
    fields = {}
    for path in sorted(data.glob("fields/*/*")):
        fields[f"{path.stem}.png"] = scaled = resize(read(path), FIELD_MPP[path.parent.name])
        cv2.imwrite(scratch / f"{path.stem}.png", scaled[..., ::-1])
    return find_sources("Find the source at 1 µm/px", index(scratch, tile_px=96), fields, 96, options)


def corner(data, scratch, index, options):
    """How often one tile's worth of tissue, at the lower right of a picture of glass, finds its own place."""
    archive, random, right = index(data / "fields"), np.random.default_rng(options.seed), []
    for path in sorted(data.glob("fields/*/*")):
        y, x = random.integers(np.array((field := read(path)).shape[:2]) - 255)
        if ((crop := field[y : y + 256, x : x + 256]).min(2) < 210).mean() >= 0.6:
            picture = cv2.copyMakeBorder(crop, 244, 0, 244, 0, cv2.BORDER_CONSTANT, value=GLASS)
            hit = archive.search(picture, mpp=1.0, k=1)[0]
            right.append(Path(hit.url).name == path.name and max(abs(hit.x - x), abs(hit.y - y)) <= 256)
    return {f"Find the source from a corner, of {len(right)}": np.mean(right)}


def cores(data, scratch, index, options):
    """How often a strip of real tissue, shaped like a needle core, first finds itself lying at an angle."""
    fields = [read(path) for path in sorted(data.glob("fields/brecahad/*"))]
    for number in range(8):
        glass = np.full((3328, 3328, 3), GLASS, np.uint8)
        glass[1408:1920, 304:3024] = np.hstack([field[:512] for field in fields[2 * number :][:2]])
        write_slide(scratch / f"{number}-0.tif", glass, 1.0, 1.0, [1])
        write_slide(
            scratch / f"{number}-turned.tif", turned(glass, 0, 0, 3328, (45, 90)[number % 2]), 1.0, 1.0, [1]
        )
    for number, field in enumerate(fields[16:]):
        cv2.imwrite(scratch / f"other-{number}.png", np.tile(field, (1, 2, 1))[..., ::-1])
    archive, figures = index(scratch, mask="auto"), {}
    for turn in True, False:
        regions = [wsidask.Region(f"{number}-0.tif", 304, 1408, 2720, 512) for number in range(8)]
        found = [archive.search(region, k=1, turn=turn)[0].slide_id for region in regions]
        right = [slide_id == f"{number}-turned.tif" for number, slide_id in enumerate(found)]
        figures |= {
            f"Find the core at {degrees} degrees, turn={turn}": np.mean(right[n::2])
            for n, degrees in enumerate((45, 90))
        }
    return figures


def stability(data, scratch, index, options):
    """By how many bits the codes of the same tissue differ between a PNG at 1 µm/px and JPEG slides."""
    forms = {"JPEG at 0.25 µm/px": (0.25, [1]), "JPEG at 0.5 µm/px": (0.5, [1])}
    forms["JPEG at 0.5 µm/px with a level at 2"] = (0.5, [1, 4])
    sizes = {}
    for path in sorted(data.glob("fields/*/*")):
        field, mpp = read(path), FIELD_MPP[path.parent.name]
        cv2.imwrite(scratch / f"{path.stem}.png", resize(field, mpp)[..., ::-1])
        for form, (slide_mpp, downsamples) in enumerate(forms.values()):
            if mpp <= slide_mpp:
                write_slide(scratch / f"{form}-{path.stem}.tif", field, mpp, slide_mpp, downsamples)
                sizes.setdefault(form, []).append(path.stem)
    archive, figures = index(scratch), {}
    for form, name in enumerate(forms):
        codes = [
            archive.codes(str(scratch / f"{stem}.png")).codes
            ^ archive.codes(str(scratch / f"{form}-{stem}.tif")).codes
            for stem in sizes[form]
        ]
        figures[f"Bits from the PNG, {name}"] = np.bitwise_count(np.concatenate(codes, axis=None)).mean()
    return figures


def find_sources(title, archive, fields, tile_px, options):
    random, names = np.random.default_rng(options.seed), list(fields)
    found = defaultdict(list)
    further = np.random.default_rng([options.seed, 1])
    while len(found["moved"]) < options.crops:
        name = names[random.integers(len(names))]
        y, x = random.integers(np.array(fields[name].shape[:2]) - 2 * tile_px + 1)
        crop = fields[name][y : y + 2 * tile_px, x : x + 2 * tile_px]
        if (crop.min(2) < 210).mean() < 0.6:
            continue
        queries = {
            "moved": (crop, 1.0),
            "at a quarter turn": (np.rot90(crop), 1.0),
            "restained": (restain(crop, random), 1.0),
            "at any angle": (turned(fields[name], x, y, len(crop), further.uniform(0, 360)), 1.0),
            "zoomed, as JPEG": (zoomed(crop, 2 ** further.uniform(-1, 1)), None),
        }
        for change, (query, mpp) in queries.items():
            hit = archive.search(np.ascontiguousarray(query), mpp=mpp, k=1)[0]
            found[change].append(
                Path(hit.url).name == name and max(abs(hit.x - x), abs(hit.y - y)) <= tile_px
            )
    return {f"{title}, {change}": np.mean(right) for change, right in found.items()}


def turned(field, x, y, side, degrees):
    """The square at this place of the field, after the field is turned about the square's centre."""
    turn = cv2.getRotationMatrix2D((x + side / 2, y + side / 2), degrees, 1) - [[0, 0, x], [0, 0, y]]
    return cv2.warpAffine(field, turn, (side, side), borderMode=cv2.BORDER_REFLECT)


def zoomed(rgb, factor):
    """As a viewer would show it, and then saved as a JPEG of quality 80."""
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    shown = cv2.resize(rgb[..., ::-1], None, fx=factor, fy=factor, interpolation=method)
    return cv2.imdecode(cv2.imencode(".jpg", shown, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_COLOR_RGB)


def restain(rgb, random):
    """Scale the densities of haematoxylin and eosin, each by a factor from 0.75 to 1.25."""
    change = np.linalg.inv(STAINS) @ np.diag([*random.uniform(0.75, 1.25, 2), 1]) @ STAINS
    logarithms = np.log(np.maximum(rgb, 1, dtype=np.float32) / 255) @ change.astype(np.float32)
    return np.rint(255 * np.exp(np.minimum(logarithms, 0))).astype(np.uint8)


def write_slide(path, field, field_mpp, mpp, downsamples):
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            tiff.write(
                resize(field, field_mpp / mpp / downsample),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 75},
                resolution=(1e4 / mpp / downsample,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(downsample > 1),
                metadata=None,
            )


def read(path):
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def resize(rgb, factor):
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


PROTOCOLS = {
    protocol.__name__: protocol
    for protocol in (pcam, endometrium, source, source_scaled, corner, cores, stability)
}


def run(protocol, data, options):
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as stores:

        def index(folder, mask="none", **recipe):
            recipe |= {name: getattr(options, name) for name in ("encoder", "hasher", "bits", "workers")}
            return wsidask.index(folder, Path(stores, "store.zarr"), mpp=1.0, mask=mask, **recipe)

        return protocol(data, Path(scratch), index, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("protocols", nargs="*", help=f"any of {', '.join(PROTOCOLS)}; by default all")
    parser.add_argument("--encoder")
    parser.add_argument("--hasher")
    parser.add_argument("--bits", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--crops", type=int, default=500, help="queries for finding the source")
    parser.add_argument("--seed", type=int, default=0, help="of those crops")
    options = parser.parse_args()
    if unknown := set(options.protocols) - set(PROTOCOLS):
        parser.error(f"unknown protocols: {', '.join(sorted(unknown))}")
    if not (data := os.environ.get("WSIDASK_TEST_DATA")):
        parser.error("set WSIDASK_TEST_DATA to the folder of real data")
    for name in options.protocols or PROTOCOLS:
        for title, figure in run(PROTOCOLS[name], Path(data), options).items():
            print(f"{title:<56}{figure:.3f}", flush=True)


if __name__ == "__main__":
    main()
