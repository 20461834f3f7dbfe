"""The demo command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import wsidask
from wsidask.cli.concepts import print_measures
from wsidask.cli.output import print_rows
from wsidask.cli.search import tell
from wsidask.errors import InputError
from wsidask.progress import log

if TYPE_CHECKING:
    from wsidask.demo import DemoArchive

app = typer.Typer()


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to put it.")] = Path("wsidask-demo")) -> None:
    """Draw a small synthetic archive, search it, and teach and measure a concept. It needs no network."""
    from wsidask.demo import draw_archive

    store, report = folder / "archive.zarr", folder / "report.html"
    marker = folder / ".wsidask-demo"
    if folder.exists() and not marker.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder for the demo")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    log.info("drawing synthetic slides, which show no real tissue, in %s", folder)
    drawn = draw_archive(folder)
    archive = wsidask.index(drawn.slides, store, metadata=drawn.table)
    box = ",".join(map(str, drawn.query_box))
    log.info("searching for a region of %s, as this command would:", drawn.query_diagnosis)
    query = ["--slide", drawn.query_slide, "--box", box, "-k", "6", "--report", str(report)]
    log.info("  %s", shlex.join(["wsidask", "search", str(store), *query]))
    hits = archive.search(slide=drawn.query_slide, box=drawn.query_box, k=6, report=report)
    print_rows(hits.to_dicts(), hits.columns, "table")
    tell(hits)
    _teach(archive, drawn, folder / "concept.json")
    log.info("to see the hits, open %s", report.resolve().as_uri())
    log.info("to draw queries of your own, run %s", shlex.join(["wsidask", "serve", str(store)]))


def _teach(archive: wsidask.Archive, drawn: DemoArchive, file: Path) -> None:
    """Learn the query's tissue from marks on some slides, and measure it on all."""
    log.info("learning %s from marks that are simulated from the drawing's labels", drawn.query_tissue)
    concept = archive.learn(drawn.like, drawn.unlike, name=drawn.query_tissue)
    concept.save(file)
    log.info("measuring it on every slide, as this command would:")
    log.info("  %s", shlex.join(["wsidask", "measure", archive.url, "--concept", str(file)]))
    print_measures(archive.measure(concept), "table")
