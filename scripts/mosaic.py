"""Large pyramidal slides made of real fields of view, laid side by side in two ovals with glass around them.

python scripts/mosaic.py OUT.svs --mpp 0.5 --size-mm 15 10     (WSIDASK_TEST_DATA names the real data)
"""

import argparse
import os
import re
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

FIELD_MPP = 0.25
OVALS = [(0.31, 0.46, 0.25, 0.38), (0.78, 0.6, 0.16, 0.27)]
"""The centre and the radii of each section, as shares of the slide. They cover 43% of it."""


def read_fields(data):
    """The 30 BreCaHAD fields as one RGB image."""
    paths = sorted(Path(data, "fields", "brecahad").iterdir())
    fields = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths]
    return np.vstack([np.hstack(fields[row : row + 6]) for row in range(0, 30, 6)])


class Scene:
    """`texture`, which is at `texture_mpp`, repeated over the ovals of a slide. A seed shifts it."""

    def __init__(self, texture, mpp, size_mm, seed=0, texture_mpp=FIELD_MPP, ovals=OVALS):
        self.mpp, self.ovals = mpp, ovals
        self.width, self.height = (round(side * 1000 / mpp) for side in size_mm)
        random = np.random.default_rng(seed)
        texture = np.roll(texture, random.integers(0, texture.shape[:2]), axis=(0, 1))
        size = [round(side * texture_mpp / mpp / 16) * 16 for side in texture.shape[1::-1]]
        self._textures = {1: cv2.resize(texture, size, interpolation=cv2.INTER_AREA)}
        self._glass = random.normal(243, 1.5, (512, 512, 1)).astype(np.uint8).repeat(3, axis=2)

    def pixels(self, downsample, x, y, width, height):
        """A box of the level with this downsample."""
        xs, ys = np.arange(x, x + width), np.arange(y, y + height)
        across = ((xs + 0.5) * downsample / self.width).astype(np.float32)
        down = ((ys + 0.5) * downsample / self.height).astype(np.float32)[:, None]
        inside = np.zeros((height, width), bool)
        for centre_x, centre_y, radius_x, radius_y in self.ovals:
            inside |= ((across - centre_x) / radius_x) ** 2 < 1 - ((down - centre_y) / radius_y) ** 2
        pixels = self._glass[ys % 512].take(xs, axis=1, mode="wrap")
        if inside.any():
            if downsample not in self._textures:
                scale = {"fx": 1 / downsample, "fy": 1 / downsample, "interpolation": cv2.INTER_AREA}
                self._textures[downsample] = cv2.resize(self._textures[1], None, **scale)
            texture = self._textures[downsample]
            tissue = texture.reshape(-1, 3).take(
                (ys % texture.shape[0] * texture.shape[1])[:, None] + xs % texture.shape[1], axis=0
            )
            cv2.copyTo(tissue, inside.view(np.uint8), pixels)
        return pixels


def write_svs(path, scene, codec="jpeg", downsamples=(1, 4, 16), tile_px=256):
    """An Aperio slide whose codec is "jpeg" (YCbCr 4:2:0, quality 80) or "jpeg2000"."""

    def tiles(downsample, width, height):
        for y in range(0, height, tile_px):
            for x in range(0, width, tile_px):
                tile = scene.pixels(downsample, x, y, tile_px, tile_px)
                if codec == "jpeg":
                    yield imagecodecs.jpeg8_encode(tile, level=80, subsampling="420")
                else:
                    yield imagecodecs.jpeg2k_encode(tile, level=36, codecformat="j2k", reversible=False)

    description = f"Aperio Image Library v12.0.0\n{scene.width}x{scene.height}|MPP = {scene.mpp}"
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in downsamples:
            width, height = scene.width // downsample, scene.height // downsample
            tiff.write(
                tiles(downsample, width, height),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(tile_px, tile_px),
                compression=7 if codec == "jpeg" else 33005,
                photometric="ycbcr" if codec == "jpeg" else "rgb",
                description=description,
                metadata=None,
            )
    return path


def write_ndpi(path, scene, downsamples=(1, 4, 16), interval_px=1024, hole_bytes=0):
    """A Hamamatsu slide: each level is one JPEG with restart markers. A hole pushes offsets past 4 GB."""
    with open(path, "wb") as file:
        file.write(b"II*\0" + bytes(8))
        link_at = 4
        file.seek(hole_bytes, os.SEEK_CUR)
        for downsample in downsamples:
            interval = interval_px // downsample
            width, height = -(-scene.width // interval_px) * interval, scene.height // downsample
            start = file.tell()
            starts = _write_long_jpeg(file, scene, downsample, width, height, interval)
            per_cm = struct.pack("<II", round(1e4 / scene.mpp / downsample), 1)
            tags = {256: width, 257: height, 258: (3, 3, struct.pack("<3H", 8, 8, 8)), 259: 7, 262: 6}
            tags |= {271: (2, 10, b"Hamamatsu\0"), 273: start, 277: 3, 278: height, 279: file.tell() - start}
            tags |= {282: (5, 1, per_cm), 283: (5, 1, per_cm), 296: 3, 65420: 1}
            tags |= {65421: (11, 1, struct.pack("<f", 10 / scene.mpp / downsample)), 65424: (9, 1, bytes(4))}
            tags[65426] = (4, len(starts), np.array(starts, "<u4").tobytes())
            link_at = _write_ndpi_directory(file, tags, link_at)
    return path


def _write_long_jpeg(file, scene, downsample, width, height, interval_px):
    options = [cv2.IMWRITE_JPEG_QUALITY, 80, cv2.IMWRITE_JPEG_RST_INTERVAL, interval_px // 8]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    origin, starts = file.tell(), []
    for y in range(0, height, 64):
        band = scene.pixels(downsample, 0, y, width, min(64, height - y))
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(band, cv2.COLOR_RGB2BGR), options)[1].tobytes()
        scan_at, size_at = jpeg.index(b"\xff\xda") + 14, jpeg.index(b"\xff\xc0") + 5
        if y == 0:
            file.write(jpeg[:size_at] + struct.pack(">H", height) + jpeg[size_at + 2 : scan_at])
        for interval in re.split(rb"\xff[\xd0-\xd7]", jpeg[scan_at:-2]):
            starts.append(file.tell() - origin)
            file.write(interval + bytes([0xFF, 0xD0 + (len(starts) - 1) % 8]))
    file.seek(-1, os.SEEK_CUR)
    file.write(b"\xd9")
    return starts


def _write_ndpi_directory(file, tags, link_at):
    """A classic TIFF directory with a 64-bit link, followed by the high half of each tag's value."""
    entries, high_halves = b"", b""
    for code, tag in tags.items():
        kind, count, content = tag if isinstance(tag, tuple) else (4, 1, None)
        if content is None:
            value = tag
        elif len(content) <= 4:
            value = int.from_bytes(content, "little")
        else:
            value = file.tell()
            file.write(content)
        entries += struct.pack("<HHII", code, kind, count, value & 0xFFFFFFFF)
        high_halves += struct.pack("<I", value >> 32)
    at = file.tell()
    file.write(struct.pack("<H", len(tags)) + entries + bytes(8) + high_halves)
    file.seek(link_at)
    file.write(struct.pack("<Q", at))
    file.seek(0, os.SEEK_END)
    return at + 2 + len(entries)


def build(path, data, mpp=0.5, size_mm=(15, 10), codec="jpeg", seed=0):
    """Write a slide of the real fields, as NDPI if the path ends so, unless the file is already there."""
    path = Path(path)
    if not path.exists():
        scene, partial = Scene(read_fields(data), mpp, size_mm, seed), path.with_suffix(".partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        (write_ndpi(partial, scene) if path.suffix == ".ndpi" else write_svs(partial, scene, codec)).rename(
            path
        )
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--mpp", type=float, default=0.5)
    parser.add_argument("--size-mm", type=float, nargs=2, default=(15, 10))
    parser.add_argument("--codec", choices=["jpeg", "jpeg2000"], default="jpeg")
    parser.add_argument("--seed", type=int, default=0)
    build(data=os.environ["WSIDASK_TEST_DATA"], **vars(parser.parse_args()))
