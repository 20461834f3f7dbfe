"""The evaluate command."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from wsidask.cli import options
from wsidask.cli.map import writable
from wsidask.cli.output import print_rows
from wsidask.progress import log

app = typer.Typer()


@app.command()
def evaluate(
    store: options.Store,
    label_column: options.LabelColumn = None,
    annotations: options.Annotations = None,
    normal: Annotated[
        list[str] | None, Option(metavar="CLASS", help="A class that counts as normal tissue. Repeatable.")
    ] = None,
    sizes: Annotated[
        str, Option(metavar="N,N", help="Tiles along a query's side, or whole for whole slides.")
    ] = "1,2,4,8",
    queries: Annotated[int, Option(min=1, help="How many queries of each size.")] = 200,
    scans: Annotated[int, Option(min=0, help="How many of them check the index against the scan.")] = 25,
    seed: Annotated[int, Option(min=0, help="Chooses the queries.")] = 0,
    k: Annotated[int, Option("-k", min=1, help="How many hits are scored.")] = 20,
    depth: Annotated[
        int | None, Option(min=1, help="How many hits the precision-recall curve covers. [default: 10 k]")
    ] = None,
    distance: options.Distance = "near",
    proposals: Annotated[
        Literal["auto", "index", "scan", "c1", "c2"] | None, Option(help="As for search.")
    ] = None,
    effort: Annotated[float, Option(help="As for search.")] = 1.0,
    sample: Annotated[float, Option(help="As for search.")] = 1.0,
    per_slide: Annotated[int, Option(min=1, help="As for search.")] = 3,
    per_patient: Annotated[int | None, Option(min=1, help="As for search.")] = None,
    where: options.Where = None,
    other: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Score with the query's own value of this column, such as its site, left out.",
        ),
    ] = None,
    rerank: Annotated[str | None, Option(metavar="MODEL|features", help="As for search.")] = None,
    rounds: Annotated[
        int | None,
        Option(min=0, help="Rounds of marks simulated from the labels. [default: 3 for --table rounds]"),
    ] = None,
    table: Annotated[
        Literal["summary", "curve", "queries", "confusion", "rounds"], Option(help="Which table to print.")
    ] = "summary",
    form: options.Format = "table",
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Save the plots: PNG, JPEG, SVG or PDF.")
    ] = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Measure how well search finds the same class on a labelled archive, leaving the patient out."""
    plot = plot and writable("--plot", plot)
    from wsidask import evaluation
    from wsidask.tables import parse_where

    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        scores = evaluation.evaluate(
            archive,
            label_column=label_column,
            annotations=annotations,
            normal=normal or (),
            sizes=sizes.replace(",", " ").split(),
            queries=queries,
            scans=scans,
            depth=depth,
            rounds=3 * (table == "rounds") if rounds is None else rounds,
            seed=seed,
            other=other,
            rerank=rerank,
            k=k,
            distance=distance,
            proposals=proposals,
            effort=effort,
            sample=sample,
            per_slide=per_slide,
            per_patient=per_patient,
            where=parse_where(where or ()),
        )
    rows = getattr(scores, table)
    print_rows(rows.to_dicts(), rows.columns, form)
    log.info("Scores are of the top %d hits (route: %s).", k, ", ".join(scores.routes))
    for note in scores.notes:
        log.info("%s", note)
    if plot:
        scores.figure().savefig(plot, dpi=120)
        log.info("wrote %s", plot)
