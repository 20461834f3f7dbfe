"""Arguments and options that several commands share."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from wsidask.errors import InputError

if TYPE_CHECKING:
    from wsidask.archive.archive import Archive

Store = Annotated[str, Argument(metavar="STORE", help="The archive's folder or URL.")]
Sources = Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders, globs or tables of URLs.")]
Format = Annotated[Literal["table", "json", "csv"], Option("--format", help="What to print.")]
Mpp = Annotated[float | None, Option(help="The µm/px of files that state none, or an implausible one.")]
Workers = Annotated[int | None, Option(min=1, help="How many of this machine's cores to use. [default: all]")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A running Dask scheduler to use.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="Keep slides by metadata: organ=breast, age=40..60."),
]
Distance = Annotated[
    Literal["near", "inter-near", "average", "far", "inter-far"], Option(help="How windows are ranked.")
]
KeyColumn = Annotated[str | None, Option(help="The metadata column that names the slides.")]
PatientColumn = Annotated[str | None, Option(help="The metadata column that names the patients.")]
Columns = Annotated[
    list[str] | None, Option(metavar="A,B", help="The metadata columns to keep. [default: all]")
]
LabelColumn = Annotated[str | None, Option(help="The metadata column with the diagnosis.")]
Annotations = Annotated[
    str | None, Option(metavar="FOLDER", help="Annotation files, named like their slides.")
]
TilePx = Annotated[int | None, Option(help="A tile's side in pixels. [default: 256]")]
TileMpp = Annotated[float | None, Option(help="A tile's resolution in µm/px. [default: 1.0]")]
TileMpps = Annotated[
    list[float] | None,
    Option(
        "--tile-mpp", help="A scale in µm/px. Repeat it for several, the main one first. [default: 1.0, 4.0]"
    ),
]
StorageOption = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="An fsspec option: endpoint_url=..., profile=..., anon=true."),
]
StoreOption = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="The store's own fsspec options, in place of those.")
]


def fsspec_options(pairs: list[str] | None) -> dict[str, Any] | None:
    if not pairs:
        return None
    if not all("=" in pair for pair in pairs):
        raise BadParameter("a storage option is KEY=VALUE")
    flags = {"true": True, "false": False}
    return {key: flags.get(value.lower(), value) for key, _, value in (pair.partition("=") for pair in pairs)}


def column_names(lists: list[str] | None) -> list[str] | None:
    return [name.strip() for names in lists for name in names.split(",")] if lists else None


def parse_box(text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        x, y, width, height = map(float, text.strip("()[] ").replace(",", " ").split())
    except ValueError:
        raise BadParameter(f"--box takes four numbers, X,Y,W,H, not {text!r}") from None
    return [x, y, width, height]


def one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise BadParameter("give either --workers or --scheduler")


def refuse_namesakes(archive: Archive, *names: str | None) -> None:
    """A name typed at a prompt may be both a slide's id and a different file in the current folder."""
    for name in filter(None, names):
        entry = archive.entries.get(name)
        elsewhere = entry and entry.url not in ("", os.path.abspath(name))
        if entry and elsewhere and os.path.isfile(name) and os.path.getsize(name) != entry.size:
            raise InputError(
                f"{name} is both a file here and an indexed slide; write ./{name} or {entry.url}"
            )


def open_archive(
    store: str, storage_option: list[str] | None, store_option: list[str] | None, scheduler: str | None = None
) -> Archive:
    from wsidask.archive.archive import Archive

    return Archive(
        store,
        scheduler=scheduler,
        storage_options=fsspec_options(storage_option),
        store_options=fsspec_options(store_option),
    )
