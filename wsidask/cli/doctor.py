"""The doctor command."""

from typing import Annotated

import typer
from typer import Argument, Option

from wsidask.cli import options
from wsidask.cli.output import print_rows
from wsidask.errors import WsidaskError
from wsidask.progress import log, some

app = typer.Typer()


@app.command()
def doctor(
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help="Slides, as for index. A few are read.")
    ] = None,
    store: Annotated[str | None, Option(metavar="URL", help="An archive, or the place for one.")] = None,
    encoder: Annotated[str | None, Option(help="The encoder to load, if there is no store yet.")] = None,
    scheduler: options.Scheduler = None,
    form: options.Format = "table",
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Check versions, codecs, weights, and access to slides and a store, here and on every worker."""
    from wsidask.archive.building.doctor import doctor

    checkup = doctor(
        sources or (),
        store,
        encoder=encoder,
        scheduler=scheduler,
        storage_options=options.fsspec_options(storage_option),
        store_options=options.fsspec_options(store_option),
    )
    print_rows(checkup.to_dicts(), checkup.columns, form)
    if faults := checkup.faults:
        raise WsidaskError(f"these checks failed: {some([f'{row.check} on {row.host}' for row in faults])}")
    unasked = [what for what, given in (("a SOURCE", sources), ("--store", store)) if not given]
    log.info("no fault was found%s", f"; to check access too, give {' and '.join(unasked)}" * bool(unasked))
