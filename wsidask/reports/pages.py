"""Filling in the HTML templates, and writing what comes out."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from wsidask.errors import InputError, NotFoundError
from wsidask.labels import label_column, label_in, spellings
from wsidask.lazy_types import Archive, Batch, Hits
from wsidask.progress import counted
from wsidask.reports import wording
from wsidask.storage import Location, StorageOptions, absolute, locate, public_url, retrying
from wsidask.version import __version__

if TYPE_CHECKING:
    from wsidask.catalogue.entry import Entry

STYLE = Path(__file__).with_name("templates") / "style.css"
"""The styles that documents share with the viewer."""
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(STYLE.parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["version"] = __version__
_TEMPLATES.globals["now"] = lambda: f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
_TEMPLATES.globals["wording"] = wording
_TEMPLATES.filters["thousands"] = "{:,}".format
_TEMPLATES.filters["counted"] = counted


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def archive_html(archive: Archive) -> str:
    """A summary for a notebook. It reads no slide."""
    status = archive.status()
    column = label_column(status["columns"])
    labels = [label for entry in archive.entries.values() if (label := label_in(entry.metadata, column))]
    tally = Counter(map(spellings(labels).__getitem__, labels))
    return render("archive.html", status=status, tally=[(label, n, n) for label, n in tally.most_common()])


def html_path(path: Location) -> str:
    """A page's address. Its suffix is checked so that a slip cannot overwrite a slide or a table."""
    if not absolute(path).lower().endswith((".html", ".htm")):
        raise InputError(f"{public_url(path)} is to be a web page, so its name must end in .html")
    return absolute(path)


def answers(hits: Hits | Batch) -> list[Hits]:
    """The hits of each query, one or several, less those on slides that have since left the archive."""
    every: list[Hits] = [hits] if hasattr(hits, "query") else hits  # type: ignore[list-item]
    current = [answer[:0] for answer in every]
    for answer, kept in zip(every, current, strict=True):
        kept.extend(hit for hit in answer if is_current(answer, hit.entry))
        if gone := len(answer) - len(kept):
            kept.notes = [
                *kept.notes,
                f"Left out: {counted(gone, 'hit')} on slides removed since the search.",
            ]
    return current


def is_current(hits: Hits, entry: Entry) -> bool:
    """Whether a slide of the version that was searched is still in the archive."""
    try:
        hits.source.require(entry)
    except NotFoundError:
        return False
    return True


def storage_options(hits: Hits | Batch) -> StorageOptions | None:
    """Those of the archive that was searched."""
    return next((answer.source.slide_options for answer in answers(hits)), None)


def write_text(address: str, text: str, options: StorageOptions | None) -> None:
    fs, path = locate(address, options)
    if "://" not in address:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    retrying(lambda: fs.pipe_file(path, text.encode(errors="replace")), address)
