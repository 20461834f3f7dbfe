"""How fast slides become tiles: beside other readers, for small files, and from object storage.

python scripts/bench_reading.py FOLDER [readers] [small] [mask] [listing] [memory] [storage]

The slides are mosaics of real fields (WSIDASK_TEST_DATA), built once in FOLDER.
`storage` needs MinIO on PATH.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import tifffile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

sys.path.insert(0, str(Path(__file__).parents[1]))

from scripts import mosaic
from tests.proxy import Proxy
from tests.s3 import s3_server
from tests.slides.writers import fat, read_tiles, write_svs
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, digest, discover, open_slide, stat

SLIDES = {
    "jpeg-0.5.svs": {"mpp": 0.5, "size_mm": (12, 8)},
    "jpeg-0.25.svs": {"mpp": 0.25, "size_mm": (7, 5)},
    "jpeg-0.265.svs": {"mpp": 0.265, "size_mm": (7, 5)},
    "jpeg2000-0.5.svs": {"mpp": 0.5, "size_mm": (3.5, 2.5), "codec": "jpeg2000"},
    "jpeg-0.5.ndpi": {"mpp": 0.5, "size_mm": (6, 4)},
}
TYPICAL = {"mpp": 0.5, "size_mm": (30, 24)}


def least(action, clock=time.process_time, repeats=3):
    """The least time of a few runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = action()
        times.append(clock() - start)
    return min(times), result


def deliver(file, input_px, mpp=None, options=None, recipe=None, encoder_s=0.0):
    """Everything that indexing asks of a slide, and a pause for each tile. Returns the number of tiles."""
    digest(file, options)
    tiles = 0
    with open_slide(file, options) as slide:
        for cells, _ in Tiling(slide, recipe or Recipe(), mpp or slide.mpp, input_px).batches():
            tiles += len(cells)
            if encoder_s:
                time.sleep(encoder_s * len(cells))
    return tiles


def rivals(path):
    """For each other reader, what opens the slide and gives its downsamples and a read function."""
    import fastslide
    import openslide
    import tiffslide

    def with_openslide():
        slide = openslide.OpenSlide(path)
        return slide.level_downsamples, lambda *box: cv2.cvtColor(
            np.asarray(slide.read_region(*box)), cv2.COLOR_RGBA2RGB
        )

    def with_tiffslide():
        slide = tiffslide.TiffSlide(path)
        return slide.level_downsamples, lambda *box: slide.read_region(*box, as_array=True)

    def with_fastslide():
        slide = fastslide.FastSlide.from_file_path(path)
        slide.set_cache(256 << 20)

        def read(place, level, size):
            return slide.read_region(slide.convert_level0_to_level_native(*place, level), level, size).numpy()

        return slide.level_downsamples, read

    return {"OpenSlide": with_openslide, "tiffslide": with_tiffslide, "fastslide": with_fastslide}


def read_cells(opener, cells, cell_px, input_px):
    """The same cells from the coarsest sufficient level, with the quickest resize that does not alias."""
    downsamples, read = opener()
    level = max(n for n, downsample in enumerate(downsamples) if downsample <= 1.1 * cell_px / input_px)
    side = round(cell_px / downsamples[level])
    for row, column in cells:
        tile = read((round(column * cell_px), round(row * cell_px)), level, (side, side))
        if side != input_px:
            method = cv2.INTER_AREA if side >= 2 * input_px else cv2.INTER_LINEAR
            cv2.resize(tile, (input_px, input_px), interpolation=method)


def codec_seconds(action):
    """The CPU time that an action spends inside libjpeg-turbo and OpenJPEG."""
    spent = []

    def timed(function):
        def call(*arguments, **options):
            start = time.thread_time()
            result = function(*arguments, **options)
            spent.append(time.thread_time() - start)
            return result

        return call

    with ExitStack() as patches:
        for owner, name in (
            (simplejpeg, "decode_jpeg"),
            (imagecodecs, "jpeg2k_decode"),
            (Jpeg2KImageFile, "load"),
        ):
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        action()
    return sum(spent)


def compare(path, input_px):
    with open_slide(path) as slide:
        mask_s, _ = least(lambda: Tiling(slide, Recipe(), slide.mpp, input_px).tissue)
        tiling = Tiling(slide, Recipe(), slide.mpp, input_px)
        cells = np.argwhere(tiling.tissue).tolist()

        def read():
            return sum(len(tiles) for _, tiles in tiling.batches())

        ours_s, codec_s = least(read)[0], min(codec_seconds(read) for _ in range(3))
        cell_px, shrink = Recipe().cell_px(slide.mpp), slide.views(256 / slide.mpp / input_px)[0].shrink
    theirs_s = {
        name: least(lambda opener=opener: read_cells(opener, cells, cell_px, input_px), repeats=2)[0]
        for name, opener in rivals(str(path)).items()
    }
    ms = " | ".join(
        f"{1e3 * seconds / len(cells):.2f}" for seconds in (*theirs_s.values(), ours_s, codec_s, mask_s)
    )
    ratios = " | ".join(f"{min(theirs_s.values()) / seconds:.1f}x" for seconds in (ours_s, codec_s))
    print(f"| {path.name} | {input_px} | 1/{shrink} | {ms} | {ratios} |", flush=True)


def readers(folder, data):
    print("CPU ms a tissue tile. The other readers are given the mask.\n")
    print(
        "| slide | tile px | scaled | OpenSlide | tiffslide | fastslide | wsidask | its codec | its mask |",
        end="",
    )
    print(" speed-up | were only the codec to run |")
    for name, settings in SLIDES.items():
        for input_px in 256, 128:
            compare(mosaic.build(folder / name, data, **settings), input_px)


def small(folder, data, count=1000):
    fields, random = mosaic.read_fields(data), np.random.default_rng(0)
    print(f"CPU ms an image, for {count} images: fingerprint, open, mask and tiles.\n")
    print("| image | tiles | decoding alone | wsidask, mask none | wsidask, mask auto |")
    for suffix, side, tile_px in [("png", 96, 96), ("jpg", 96, 96), ("jpg", 512, 256), ("tiff", 512, 256)]:
        images = folder / f"small-{side}-{suffix}"
        if not images.exists():
            images.mkdir(parents=True)
            for number, (y, x) in enumerate(random.integers(0, 4000, (count, 2))):
                path, image = images / f"{number}.{suffix}", fields[y : y + side, x : x + side]
                if suffix == "tiff":
                    tifffile.imwrite(path, image, tile=(256, 256), compression="jpeg")
                else:
                    cv2.imwrite(str(path), image[..., ::-1])
        files = discover([images])
        times = [least(lambda files=files: [cv2.imread(file.url).shape for file in files], repeats=1)[0]]
        for kind in "none", "auto":
            recipe = Recipe(tile_px=tile_px, mask=kind)
            start = time.process_time()
            tiles = sum(deliver(file, tile_px // 2, 1.0, recipe=recipe) for file in files)
            times.append(time.process_time() - start)
        ms = " | ".join(f"{1e3 * seconds / count:.2f}" for seconds in times)
        print(f"| {side} px {suffix} | {tiles / count:.1f} | {ms} |", flush=True)


def mask(folder, data):
    """Drawn fat and drawn dust, on a real scan of bare glass. Levels are JPEG of quality 70."""
    with open_slide(Path(data, "slides", "luna-1065626.svs")) as slide:
        glass = slide.read_region(7000, 400, 4096, 4096, 2048, 2048)
    images = {
        f"fat, cells of {cell_um} µm, walls {darkening} darker": glass * fat(2048, cell_um, darkening).clip(0)
        for cell_um in (60, 100, 140)
        for darkening in (18, 25, 40, 100)
    }
    for specks in 0, 10, 30:
        images[f"glass, {specks} specks a tile"] = dusty = glass.copy()
        places = np.random.default_rng(0).integers((0, 0, 1, 60), (2048, 2048, 5, 220), (64 * specks, 4))
        for x, y, radius, grey in places.tolist():
            cv2.circle(dusty, (x, y), radius, (grey,) * 3, -1)
    print("Share of 64 tiles that is kept.\n\n| image | levels of 1 and 2 µm/px | levels of 1 and 8 µm/px |")
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        shares = []
        for downsample in 2, 8:
            options = {"downsamples": (1, downsample), "compressionargs": {"level": 70}}
            path = write_svs(folder / "mask.svs", image.round().astype(np.uint8), **options)
            shares.append(f"{read_tiles(path)[0].mean():.0%}")
        print(f"| {name} | {' | '.join(shares)} |", flush=True)


def listing(folder, _, count=100_000):
    tree = folder / "listing"
    if not tree.exists():
        for number in range(count):
            (tree / str(number // 500)).mkdir(parents=True, exist_ok=True)
            (tree / str(number // 500) / f"{number}.svs").touch()
    seconds, files = least(lambda: discover([tree]))
    print(f"Found {len(files):,} local slides in {seconds:.1f} CPU s.")


def memory(folder, data, side=200_000):
    """Every tile is stored, but as one of two blocks of bytes: a band of tissue, and glass."""
    path, columns = folder / "enormous.tiff", -(-side // 256)
    if not path.exists():
        glass, tissue = np.full((256, 256, 3), 243, np.uint8), mosaic.read_fields(data)[:256, :256].copy()
        tiles = [imagecodecs.jpeg8_encode(glass), imagecodecs.jpeg8_encode(tissue)] + [b""] * (columns**2 - 2)
        layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (256, 256), "photometric": "ycbcr"}
        tifffile.imwrite(path, iter(tiles), compression="jpeg", bigtiff=True, **layout)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            is_tissue = (np.arange(columns**2) // columns // 8 == 40).astype(int)
            for tag in tiff.pages[0].tags[324], tiff.pages[0].tags[325]:
                tag.overwrite(np.array(tag.value[:2])[is_tissue].tolist())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        tiles, peak_mb = pool.apply(peak_memory, (path,))
    print(f"{side:,} x {side:,} px with no pyramid: {tiles:,} tiles in {peak_mb} MB of resident memory.")


def peak_memory(path):
    tiles = deliver(stat(path), 128, mpp=0.5)
    return tiles, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


@contextmanager
def minio():
    import s3fs

    if not shutil.which("minio"):
        sys.exit("this part needs MinIO on PATH")
    with tempfile.TemporaryDirectory() as disk, s3_server(disk) as endpoint:
        yield s3fs.S3FileSystem(endpoint_url=endpoint), endpoint


def serve_proxy(upstream, pipe):
    """In a process of its own, so that it does not share the reader's interpreter lock."""
    with Proxy(upstream, latency_s=0.03) as proxy:
        pipe.send(proxy.options)
        while pipe.recv():
            pipe.send((proxy.requests, proxy.bytes))
            proxy.reset()


def needed_bytes(path, input_px):
    """The stored tiles under tissue cells, at the level that serves them, plus all of the mask's level."""
    with open_slide(path) as slide, tifffile.TiffFile(path) as tiff:
        tissue = Tiling(slide, Recipe(), slide.mpp, input_px).tissue
        number = slide.levels.index(slide.views(256 / slide.mpp / input_px)[0].level)
        page, step = tiff.pages[number], 256 / slide.mpp / slide.levels[number].downsample[0] / 256
        counts = np.reshape(page.databytecounts, page.chunked[:2])
        used = np.zeros(counts.shape, bool)
        for (top, left), (bottom, right) in (
            (cell * step, (cell + 1) * step) for cell in np.argwhere(tissue)
        ):
            used[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
        return counts[used].sum() + sum(tiff.pages[-1].databytecounts)


def storage(folder, data):
    path = mosaic.build(folder / "typical.svs", data, **TYPICAL)
    print(
        f"Wall time for one slide of {path.stat().st_size / 1e6:.0f} MB, with 30 ms added to each request.\n"
    )
    print("| tile px | simulated encoder, ms | tiles | requests | bytes / needed | local s | S3 s | share |")
    context = multiprocessing.get_context("spawn")
    with minio() as (fs, endpoint):
        fs.mkdir("slides")
        fs.put_file(str(path), "slides/typical.svs")
        pipe, far_end = context.Pipe()
        context.Process(target=serve_proxy, args=(endpoint, far_end), daemon=True).start()
        options = pipe.recv()
        remote = stat("s3://slides/typical.svs", options)
        for input_px, encoder_ms in (256, 0), (128, 0), (128, 1):
            run = partial(deliver, input_px=input_px, encoder_s=encoder_ms / 1e3)
            local_s, tiles = least(partial(run, stat(path)), time.perf_counter, repeats=2)
            pipe.send(True)
            pipe.recv()
            remote_s, _ = least(partial(run, remote, options=options), time.perf_counter, repeats=2)
            pipe.send(True)
            requests, size = (total / 2 for total in pipe.recv())
            traffic = f"{requests:.0f} | {size / needed_bytes(path, input_px):.2f}"
            times = f"{local_s:.2f} | {remote_s:.2f} | {local_s / remote_s:.0%}"
            print(f"| {input_px} | {encoder_ms} | {tiles} | {traffic} | {times} |", flush=True)


def run_parts(description, *known):
    parts = {part.__name__: part for part in known}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.folder, os.environ["WSIDASK_TEST_DATA"])
        print()


if __name__ == "__main__":
    run_parts(__doc__, readers, small, mask, listing, memory, storage)
