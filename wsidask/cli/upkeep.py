"""Commands that inspect an archive and keep it in order."""

from typing import Annotated, Literal

import typer
from typer import Argument, BadParameter, Option

import wsidask
from wsidask.cli import options
from wsidask.cli.output import print_rows, print_text
from wsidask.plain_text import printable
from wsidask.progress import counted, log, some

app = typer.Typer()


@app.command()
def slides(
    store: options.Store,
    where: options.Where = None,
    form: options.Format = "table",
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """List the slides, with their states and metadata."""
    from wsidask.tables import parse_where

    rows = options.open_archive(store, storage_option, store_option).slides(parse_where(where or ()))
    print_rows(rows.to_dicts(), rows.columns, form)


@app.command()
def status(
    store: options.Store,
    form: Annotated[Literal["table", "json"], Option("--format", help="What to print.")] = "table",
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Show an archive's size, recipe and version."""
    import json

    facts = options.open_archive(store, storage_option, store_option).status()
    if form == "json":
        print_text(json.dumps(facts, indent=1))
        return
    for name, value in facts.items():
        shown = (
            ", ".join(map(str, value))
            if isinstance(value, list)
            else f"{value:,}"
            if type(value) is int
            else value
        )
        print_text(f"{name:14} {printable(str('' if shown is None else shown))}")


@app.command()
def metadata(
    store: options.Store,
    table: Annotated[str, Argument(metavar="TABLE", help="A CSV, TSV, Excel or Parquet file.")],
    key_column: options.KeyColumn = None,
    patient_column: options.PatientColumn = None,
    columns: options.Columns = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Amend diagnoses and other metadata, with no slide read."""
    changed = options.open_archive(store, storage_option, store_option).metadata(
        table, key_column=key_column, patient_column=patient_column, columns=options.column_names(columns)
    )
    log.info("amended the metadata of %s", counted(len(changed), "slide"))


@app.command()
def remove(
    store: options.Store,
    slides: Annotated[list[str] | None, Argument(metavar="[SLIDE]...", help="Ids or URLs.")] = None,
    slide: Annotated[list[str] | None, Option(hidden=True)] = None,
    patient: Annotated[
        list[str] | None, Option(help="Remove every slide of this patient, later ones too.")
    ] = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Hide slides at once, and keep them out of later runs."""
    if not (slides or slide or patient):
        raise BadParameter("name the slides to remove, or a --patient")
    archive = options.open_archive(store, storage_option, store_option)
    removed = archive.remove(slides or (), slide or (), patient=patient or ())
    what = some(removed) or "only slides that had already been overwritten"
    log.info("removed %s; `wsidask compact` purges their data from the store", what)


@app.command()
def compact(
    store: options.Store,
    now: Annotated[bool, Option("--now", help="Purge at once, with no grace for readers.")] = False,
    grace_hours: Annotated[float, Option(min=0, help="How long readers may use a replaced version.")] = 1.0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Even out the shards, collect garbage, and purge what was removed."""
    options.one_cluster(workers, scheduler)
    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        collected = archive.compact(now=now, grace_hours=grace_hours, workers=workers)
        log.info("%s; %s", counted(archive.status()["segments"], "segment"), collected)


@app.command()
def verify(
    store: options.Store,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Read the whole store, and list any missing or altered object."""
    shared, own = options.fsspec_options(storage_option), options.fsspec_options(store_option)
    if faults := wsidask.verify(store, storage_options=shared, store_options=own):
        print_text("\n".join(map(printable, faults)))
        raise wsidask.WsidaskError(
            f"the store is damaged; restore the {counted(len(faults), 'listed object')} from a copy"
        )
    log.info("the store is sound")


@app.command()
def refit(
    store: options.Store,
    label_column: options.LabelColumn = None,
    annotations: options.Annotations = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Fit the hash again on the grown archive, and publish the new codes at once."""
    options.one_cluster(workers, scheduler)
    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        archive.refit(workers=workers, label_column=label_column, annotations=annotations)
        log.info("fitted on %s", counted(archive.status()["fitted_on"], "slide"))
