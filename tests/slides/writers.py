"""Small slides in every layout, drawn and written on the spot."""

from functools import cache

import cv2
import numpy as np
import tifffile

from wsidask.recipe import Recipe
from wsidask.slides import Tiling, open_slide

GLASS = 242


@cache
def tissue(height=1024, width=1024, seed=0):
    """Purple nuclei on mottled pink, as if at 1 micron a pixel."""
    random = np.random.default_rng(seed)

    def noise(grain_px):
        coarse = random.standard_normal((height // grain_px + 2, width // grain_px + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    stains = cv2.merge([np.clip(noise(7) - 0.5, 0, 1), np.clip(0.5 + 0.15 * noise(20), 0, 1)])
    density = cv2.transform(stains, np.array([[0.9, 0.1], [1.0, 0.8], [0.4, 0.25]]))
    image = (GLASS * np.exp(-density)).astype(np.uint8)
    image.flags.writeable = False
    return image


def glass(height, width, colour=GLASS):
    return np.full((height, width, 3), colour, np.uint8)


def fat(side_px, cell_um, darkening, seed=0):
    """How much light the walls of fat cells let through at 1 micron a pixel. They vary, and some are torn."""
    random, count = np.random.default_rng(seed), side_px // cell_um + 1
    centres = np.full((side_px, side_px), 255, np.uint8)
    grid = (np.mgrid[:count, :count].reshape(2, -1) + random.uniform(0.15, 0.85, (2, count**2))) * cell_um
    centres[tuple(grid.astype(int).clip(0, side_px - 1))] = 0
    cells = cv2.distanceTransformWithLabels(centres, cv2.DIST_L2, 5)[1].astype(np.float32)
    walls = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
    strength = cv2.resize(random.uniform(0, 2, (side_px // 40,) * 2), (side_px, side_px))
    return 1 - cv2.GaussianBlur(walls * strength, (0, 0), 0.7)[..., None] * darkening / GLASS


def reduced(image, downsample):
    size = int(image.shape[1] / downsample), int(image.shape[0] / downsample)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def write_tiff(path, image, mpp=1.0, downsamples=(1,), **options):
    """A generic pyramid, tiled and lossless unless the options say otherwise."""
    options = {"tile": (256, 256), "photometric": "rgb", "metadata": None} | options
    if mpp:
        options |= {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            tiff.write(
                image if downsample == 1 else reduced(image, downsample),
                subfiletype=int(downsample > 1),
                **options,
            )
    return path


def write_svs(path, image, details=b"|MPP = 1.0", downsamples=(1, 4), **options):
    description = b"Aperio Image Library v12.0.0\r\n" + details
    return write_tiff(
        path, image, None, downsamples, description=description, **{"compression": "jpeg"} | options
    )


def overwrite_tiles(path, page, indices=None, fill=lambda count: bytes(count)):
    with tifffile.TiffFile(path) as tiff:
        spans = list(zip(tiff.pages[page].dataoffsets, tiff.pages[page].databytecounts, strict=True))
    with open(path, "r+b") as file:
        for index in range(len(spans)) if indices is None else indices:
            file.seek(spans[index][0])
            file.write(fill(spans[index][1]))


def blurred(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def write_dicom(folder, image, mpp=1.0, series="1.2.3", sparse=False, **options):
    """Two levels and a black label. A sparse series lists its frames backwards and lacks the first."""
    from tests.slides.dicom_writer import write_instance

    parts = [("VOLUME", image), ("VOLUME", reduced(image, 4)), ("LABEL", reduced(image, 8) * 0)]
    for number, (kind, pixels) in enumerate(parts):
        write_instance(
            folder / f"{series}-{number}.dcm",
            [pixels],
            mpp * image.shape[1] / pixels.shape[1],
            order=(slice(None, 0 if number == 0 else None, -1) if sparse else None),
            SOPInstanceUID=f"{series}.{number}",
            SeriesInstanceUID=series,
            ImageType=["ORIGINAL", "PRIMARY", kind, "NONE"],
            **options,
        )
    return folder / f"{series}-0.dcm"


def whole(path, options=None):
    with open_slide(path, options) as slide:
        return slide.read_region(0, 0, slide.width_px, slide.height_px, slide.width_px, slide.height_px)


def tiles_of(slide, mpp=None, input_px=128, window=None, **recipe):
    """The tissue mask, and the tiles by flat index."""
    tiling = Tiling(slide, Recipe(**recipe), mpp or slide.mpp, input_px, window)
    pairs = [pair for cells, tiles in tiling.batches() for pair in zip(cells.tolist(), tiles, strict=True)]
    assert len(dict(pairs)) == len(pairs)
    return tiling.tissue, dict(pairs)


def read_tiles(path, options=None, **settings):
    with open_slide(path, options) as slide:
        return tiles_of(slide, **settings)


def difference(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, np.int16) - second).mean()


def write_leica(path, first, second):
    """Two scans of 512 px at 0.5 microns a pixel, at (100, 200) and (1400, 1000) on the glass."""

    def image(view, *levels):
        planes = "".join(
            f'<dimension sizeX="{w}" sizeY="{h}" r="{r}" ifd="{ifd}"/>'
            for r, (w, h, ifd) in enumerate(levels)
        )
        return (
            f'<image><creationDate>2020</creationDate><device model="SCN400" version="1"/>'
            f'<pixels sizeX="{levels[0][0]}" sizeY="{levels[0][1]}">{planes}</pixels>'
            '<view sizeX="{}" sizeY="{}" offsetX="{}" offsetY="{}"/>'.format(*(500 * side for side in view))
            + "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
            "<illuminationSettings>"
            "<numericalAperture>0.7</numericalAperture><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )

    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        '<collection sizeX="1024000" sizeY="768000">'
        + image((2048, 1536, 0, 0), (1024, 768, 0))
        + image((512, 512, 100, 200), (512, 512, 1), (128, 128, 2))
        + image((512, 512, 1400, 1000), (512, 512, 3), (128, 128, 4))
        + "</collection></scn>"
    )
    with tifffile.TiffWriter(path) as tiff:
        for page in glass(768, 1024, 0), first, reduced(first, 4), second, reduced(second, 4):
            tiff.write(page, tile=(128, 128), description=xml, compression="zlib", metadata=None)
    return path
