"""The demo command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import wsidask
from wsidask.cli.output import print_rows
from wsidask.cli.search import tell
from wsidask.errors import InputError
from wsidask.progress import log

app = typer.Typer()


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to put it.")] = Path("wsidask-demo")) -> None:
    """Draw a small synthetic archive, index it, search it and write a report. It needs no network."""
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
    log.info("to see the hits, open %s", report.resolve().as_uri())
    log.info("to draw queries of your own, run %s", shlex.join(["wsidask", "serve", str(store)]))
