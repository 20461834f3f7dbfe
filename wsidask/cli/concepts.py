"""The commands that learn a concept, ask for more marks, and measure it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import BadParameter, Option
from typer.core import TyperCommand

from wsidask.cli import options
from wsidask.cli.output import print_rows
from wsidask.errors import InputError
from wsidask.progress import counted, log

if TYPE_CHECKING:
    from wsidask.archive.archive import Archive
    from wsidask.archive.concept import Concept
    from wsidask.archive.teaching.measures import Measures

app = typer.Typer()

_KINDS = "pictures, annotation files named like their slides, folders, SLIDE:X,Y,W,H, or CSV tables of hits"
Like = Annotated[list[str] | None, Option(metavar="EXAMPLES...", help=f"What is sought: {_KINDS}.")]
Unlike = Annotated[list[str] | None, Option(metavar="EXAMPLES...", help="What is not, in the same forms.")]
ConceptFile = Annotated[str, Option("--concept", metavar="FILE", help="A concept that `learn` wrote.")]
_BOXED = re.compile(r"(.+):((?:-?[\d.]+,){3}-?[\d.]+)")


class WithExamples(TyperCommand):
    """A command whose --like and --unlike take every word up to the next option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt, flag = list[str](), ""
        for word in args:
            if word.startswith("-"):
                flag = word if word in ("--like", "--unlike") else ""
            elif flag and spelt[-1] != flag:
                spelt.append(flag)
            spelt.append(word)
        return super().parse_args(ctx, spelt)


@app.command(cls=WithExamples)
def learn(
    store: options.Store,
    out: Annotated[str, Option(metavar="FILE", help="The JSON file to write.")],
    like: Like = None,
    unlike: Unlike = None,
    label: Annotated[
        str | None, Option(help="The class to learn from annotation files. Their other classes are unlike.")
    ] = None,
    name: Annotated[str, Option(help="The concept's name. [default: the label, or the file's name]")] = "",
    concept: Annotated[
        str | None, Option(metavar="FILE", help="An earlier concept, whose examples are kept.")
    ] = None,
    mpp: options.Mpp = None,
    tile_mpp: Annotated[
        float | None, Option(help="The store's scale to learn at. [default: what suits the first example]")
    ] = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Learn a kind of tissue from examples, and save it as a concept."""
    if not (like or concept):
        raise BadParameter("give --like with at least one example")
    if (file := Path(out).expanduser()).is_file() and file.stat().st_size:
        with file.open("rb") as old:
            if b'"wsidask_concept"' not in old.read(1000):
                raise BadParameter(f"--out would overwrite {out}, which is no concept; name another file")
    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        learned = archive.learn(
            read_examples(archive, like),
            read_examples(archive, unlike),
            name=name or ("" if label or concept else file.stem),
            label=label,
            concept=load_concept(archive, concept) if concept else None,
            mpp=mpp,
            tile_mpp=tile_mpp,
        )
        learned.save(out, archive.storage_options)
    from wsidask.storage import redact

    log.info("wrote %s: %s, from %s", redact(out), learned.title, counted(len(learned.examples), "example"))
    for note in learned.notes:
        log.info("%s", note)


@app.command()
def suggest(
    store: options.Store,
    concept: ConceptFile,
    k: Annotated[int, Option("-k", min=1, help="How many tiles.")] = 20,
    where: options.Where = None,
    form: options.Format = "table",
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page with the tiles' pictures.")
    ] = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """List the tiles that are most worth marking next, to improve a concept."""
    from wsidask.tables import parse_where

    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        tiles = archive.suggest(load_concept(archive, concept), k=k, where=parse_where(where or ()))
    print_rows(tiles.to_dicts(), tiles.columns, form)
    for note in tiles.notes:
        log.info("%s", note)
    if report:
        tiles.save_report(report)


@app.command()
def measure(
    store: options.Store,
    concept: ConceptFile,
    where: options.Where = None,
    by: Annotated[Literal["slide", "patient"], Option(help="What each row is of.")] = "slide",
    form: options.Format = "table",
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Give a concept's area and share of the tissue on every slide, with its accuracy."""
    from wsidask.tables import parse_where

    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        measures = archive.measure(load_concept(archive, concept), where=parse_where(where or ()), by=by)
    print_measures(measures, form)


def print_measures(measures: Measures, form: str) -> None:
    print_rows(measures.to_dicts(), measures.columns, form)
    for note in measures.notes:
        log.info("%s", note)


def load_concept(archive: Archive, file: str) -> Concept:
    from wsidask.archive.concept import read_concept

    return read_concept(file, archive.storage_options)


def read_examples(archive: Archive, words: list[str] | None) -> list[Any]:
    """Boxes and tables of hits as regions. The archive knows what to make of the other words."""
    from wsidask.region import Region

    examples: list[Any] = []
    for word in words or ():
        if boxed := _BOXED.fullmatch(word):
            options.refuse_namesakes(archive, boxed[1])
            examples.append(Region(boxed[1], *options.parse_box(boxed[2])))  # type: ignore[misc]
        elif word.lower().endswith((".csv", ".tsv", ".xlsx")):
            examples += _table_of_hits(archive, word)
        else:
            options.refuse_namesakes(archive, word)
            examples.append(word)
    return examples


def _table_of_hits(archive: Archive, file: str) -> list[Any]:
    from wsidask.region import Region
    from wsidask.tables import read_table

    table = read_table(file, archive.storage_options)
    try:
        boxes = table[["x", "y", "width", "height"]].astype(float).to_numpy().tolist()
        return [Region(slide, *box) for slide, box in zip(table["slide_id"], boxes, strict=True)]
    except (KeyError, ValueError) as error:
        raise InputError(f"{file} needs a slide_id, x, y, width and height in each row: {error}") from None
