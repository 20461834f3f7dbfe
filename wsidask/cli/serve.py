"""Commands that show an archive."""

from typing import Annotated

import typer
from typer import Option

from wsidask.cli import options
from wsidask.progress import log, some

app = typer.Typer()


@app.command()
def serve(
    store: options.Store,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The port on loopback. [default: 8765, or a free one]")
    ] = None,
    label_column: options.LabelColumn = None,
    outside: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="A folder or bucket prefix whose slides may be opened unindexed."),
    ] = None,
    rerank: Annotated[
        str | None, Option(metavar="MODEL|features", help="Offer to re-rank hits by this model.")
    ] = None,
    state: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Keeps reviews, concepts and uploads. [default: in your data folder]"),
    ] = None,
    public_url: Annotated[
        str | None,
        Option(metavar="URL", help="Serve through the sign-in proxy here, given WSIDASK_PROXY_SECRET."),
    ] = None,
    audit_log: Annotated[
        str | None,
        Option(metavar="FILE", help="Log who saw which slide. [default: behind a proxy, in --state]"),
    ] = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Review cases in a web browser: search, compare and keep hits. It also offers a JSON API."""
    from wsidask import views

    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        views.serve(
            archive,
            port=port,
            label_column=label_column,
            outside=outside or (),
            rerank=rerank,
            state=state,
            public_url=public_url,
            audit_log=audit_log,
        )


@app.command()
def masks(
    store: options.Store,
    out: Annotated[str, Option(metavar="FILE.html", help="The sheet's first page.")] = "masks.html",
    where: options.Where = None,
    limit: Annotated[int, Option(min=1, help="The most slides to picture.")] = 1000,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Write a contact sheet that shows what was and was not indexed on each slide."""
    from wsidask import views
    from wsidask.storage import redact
    from wsidask.tables import parse_where

    archive = options.open_archive(store, storage_option, store_option)
    pages = views.write_masks(archive, out, where=parse_where(where or ()), limit=limit)
    log.info("wrote %s", redact(some(pages)))
