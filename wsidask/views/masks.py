"""The contact sheet: what was and was not indexed, slide by slide."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from os.path import split, splitext
from urllib.parse import quote

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.archive.archive import Archive
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError
from wsidask.reports.frames import Frame
from wsidask.reports.pages import html_path, render, write_text
from wsidask.reports.pictures import PARALLEL_SLIDES, Picture, embedded, read_or_explain, whole
from wsidask.reports.wording import archive_name
from wsidask.slides import Pixels, white
from wsidask.storage import Location, StorageOptions, locate, retrying
from wsidask.tables import Where

PAGE_SLIDES = 200
MASK_PX = 400
VEIL_RGB, EDGE_RGB, HOLE_RGB = (96, 112, 128), (0, 170, 70), (215, 25, 28)


def write_masks(
    archive: Archive, path: Location, *, where: Where | None = None, limit: int = 1000
) -> list[str]:
    """Write the sheet as HTML pages, and return their addresses.

    Pages that an earlier, longer sheet left at this path are deleted. Every failed slide is listed.
    At most `limit` slides are pictured, the empty and partial ones first.
    """
    if limit < 1:
        raise InputError(f"the limit must be at least 1, not {limit}")
    stem, suffix = splitext(html_path(path))
    entries = [archive.entry(row.slide_id) for row in archive.slides(where)]
    sound = [entry for entry in entries if entry.state == "indexed"]
    doubtful = [entry for entry in entries if entry.state in ("empty", "partial")]
    shown = _spread(doubtful, max(limit - len(sound), (limit + 1) // 2))
    shown += _spread(sound, limit - len(shown))
    pictured = {entry.slide_id for entry in shown}
    listed = [entry for entry in entries if entry.state != "indexed" and entry.slide_id not in pictured]
    pages = [shown[start : start + PAGE_SLIDES] for start in range(0, len(shown) or 1, PAGE_SLIDES)]
    addresses = [f"{stem}{f'-{number + 1}' if number else ''}{suffix}" for number in range(len(pages))]
    sheet = partial(
        render,
        "masks.html",
        archives=[archive_name(archive.url, archive.version)],
        states=[entry.state for entry in entries],
        pictured=len(shown),
        links=[quote(split(address)[1]) for address in addresses],
    )
    with ThreadPoolExecutor(PARALLEL_SLIDES) as pool:
        for number, (address, page) in enumerate(zip(addresses, pages, strict=True), 1):
            cards = list(zip(page, pool.map(partial(_picture, archive), page), strict=True))
            text = sheet(number=number, cards=cards, listed=listed if number == 1 else [])
            write_text(address, text, archive.storage_options)
    _delete_later_pages(stem, suffix, len(pages), archive.storage_options)
    return addresses


def _delete_later_pages(stem: str, suffix: str, pages: int, options: StorageOptions | None) -> None:
    """Delete what is left of a longer sheet. Its pages are known by their link to this one's first."""
    fs, path = locate(stem, options)
    folder, name = split(path)
    link = f'<a href="{quote(name + suffix)}">1</a>'.encode()
    for file in retrying(lambda: fs.ls(folder, detail=False), stem):
        page = re.fullmatch(rf"{re.escape(name)}-(\d+){re.escape(suffix)}", split(file)[1])
        if page and int(page[1]) > pages and link in retrying(partial(fs.cat_file, file), stem):
            retrying(partial(fs.rm_file, file), stem)


def _spread(entries: Sequence[Entry], most: int) -> list[Entry]:
    count = min(most, len(entries))
    return [entries[step * len(entries) // count] for step in range(count)]


def _picture(archive: Archive, entry: Entry) -> Picture:
    """The tissue grid over the thumbnail, or over white if the slide cannot be read."""
    extent = whole(entry)
    if not extent.width or not extent.height:
        return Picture(Frame(extent._replace(width=1, height=1)), reason="the slide's size is unknown")
    [found] = read_or_explain(partial(archive.open_slide, entry.slide_id), [(Frame(extent), MASK_PX)])
    width, height = (max(1, round(side * MASK_PX / max(extent))) for side in (extent.width, extent.height))
    thumbnail = white(height, width) if isinstance(found, str) else found
    tissue = archive.codes(entry.slide_id).tissue if entry.key else np.zeros((0, 0), bool)
    marked = _marked(thumbnail, cover(tissue, entry, thumbnail.shape[1], thumbnail.shape[0]))
    return replace(embedded(marked, Frame(extent, entry.mpp)), reason=found if isinstance(found, str) else "")


def cover(tissue: NDArray[np.bool_], entry: Entry, width: int, height: int) -> NDArray[np.bool_]:
    """Which pixels of a thumbnail lie in tissue cells. The strips past the last whole cell do not."""
    if not tissue.size:
        return np.zeros((height, width), bool)
    rows, columns = (
        ((np.arange(pixels) + 0.5) * extent_px / pixels / entry.cell_px).astype(int).clip(max=cells)
        for pixels, extent_px, cells in zip(
            (height, width), (entry.height_px, entry.width_px), tissue.shape, strict=True
        )
    )
    return np.pad(tissue, (0, 1)).take(rows, axis=0).take(columns, axis=1)


def _marked(thumbnail: Pixels, covered: NDArray[np.bool_]) -> Pixels:
    """Hatch what is not covered. Draw the covered part's outer edges in green, and its holes' in red."""
    hatch = np.indices(covered.shape).sum(axis=0) % 7 == 0
    veil = np.where(hatch, 0.8, 0.35)[..., None]
    veiled = ((1 - veil) * thumbnail + veil * VEIL_RGB).astype(np.uint8)
    marked = np.where(covered[..., None], thumbnail, veiled)
    edges, family = cv2.findContours(covered.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for number, edge in enumerate(edges):
        is_hole = family[0, number, 3] >= 0
        cv2.polylines(marked, [edge], True, HOLE_RGB if is_hole else EDGE_RGB, 2)
    return marked
