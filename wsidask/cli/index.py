"""Commands that take slides in."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Literal

import typer
from typer import Argument, BadParameter, Option

import wsidask
from wsidask.cli import options
from wsidask.cli.output import print_rows
from wsidask.progress import log

app = typer.Typer()
SOME_FAILED = 3


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        log.info("interrupted; committed work is kept, so run the same command again to go on")
        raise


@app.command("import", help="Index the HDF5 feature files of CLAM, TRIDENT or STAMP, with no pixel read.")
@app.command("index", help="Index slides. Run it again, and it does only what is left.")
def index(
    context: typer.Context,
    store: Annotated[str, Option(metavar="URL", help="The archive's folder or URL.")],
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE...", help="Files, folders, globs or tables of URLs. --add-scale needs none."
        ),
    ] = None,
    slides: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="For `import`: the slides that the features describe. Can come later."),
    ] = None,
    metadata: Annotated[
        str | None, Option(metavar="TABLE", help="Diagnoses and other facts, a row a slide.")
    ] = None,
    key_column: options.KeyColumn = None,
    patient_column: options.PatientColumn = None,
    columns: options.Columns = None,
    mpp: options.Mpp = None,
    mask: Annotated[
        Literal["auto", "none"] | None, Option(help="Leave out glass and ink. [default: auto]")
    ] = None,
    tile_px: options.TilePx = None,
    tile_mpp: options.TileMpps = None,
    add_scale: Annotated[
        list[float] | None, Option(help="Add a scale, in µm/px, to the store and to every slide in it.")
    ] = None,
    encoder: Annotated[
        str | None, Option(help="texture (default), sift, histogram, cooccurrence, or a model.")
    ] = None,
    hasher: Annotated[
        str | None,
        Option(help="contrastive (default for texture), itq (for others), lsh, tpca, bfa, ba or ksh."),
    ] = None,
    bits: Annotated[int | None, Option(min=1, max=64, help="The length of a code. [default: 64]")] = None,
    preset: Annotated[str | None, Option(help="A named recipe: zheng.")] = None,
    label_column: options.LabelColumn = None,
    annotations: options.Annotations = None,
    keep_features: Annotated[
        bool,
        Option("--keep-features", help="Keep features in the store, for `refit` and `--rerank features`."),
    ] = False,
    restore: Annotated[
        bool, Option("--restore", help="Admit again any of these slides that were removed.")
    ] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    options.one_cluster(workers, scheduler)
    importing = context.info_name == "import"
    if slides and not importing:
        raise BadParameter(
            "only `import` takes it; `index` takes slides as its sources", param_hint="--slides"
        )
    if not (sources or add_scale or slides):
        raise BadParameter("name at least one slide, folder, glob or table", param_hint="SOURCE...")
    with (
        _resumable(),
        (partial(wsidask.import_features, slides=slides) if importing else wsidask.index)(
            sources or [],
            store,
            metadata=metadata,
            key_column=key_column,
            patient_column=patient_column,
            columns=options.column_names(columns),
            mpp=mpp,
            mask=mask,
            tile_px=tile_px,
            tile_mpp=tile_mpp,
            add_scale=add_scale,
            encoder=encoder,
            hasher=hasher,
            bits=bits,
            preset=preset,
            label_column=label_column,
            annotations=annotations,
            keep_features=keep_features,
            restore=restore,
            workers=workers,
            scheduler=scheduler,
            storage_options=options.fsspec_options(storage_option),
            store_options=options.fsspec_options(store_option),
        ) as archive,
    ):
        if archive.last_run and archive.last_run.failed:
            raise typer.Exit(SOME_FAILED)


@app.command()
def survey(
    sources: options.Sources,
    metadata: Annotated[str | None, Option(metavar="TABLE", help="A table with an mpp column.")] = None,
    key_column: options.KeyColumn = None,
    mpp: options.Mpp = None,
    tile_px: options.TilePx = None,
    tile_mpp: options.TileMpps = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    form: options.Format = "table",
    storage_option: options.StorageOption = None,
) -> None:
    """Read only the slides' headers: what will index, what will fail, and how large the run is."""
    options.one_cluster(workers, scheduler)
    found = wsidask.survey(
        sources,
        metadata=metadata,
        key_column=key_column,
        mpp=mpp,
        tile_px=tile_px,
        tile_mpp=tile_mpp,
        workers=workers,
        scheduler=scheduler,
        storage_options=options.fsspec_options(storage_option),
    )
    print_rows(found.to_dicts(), found.columns, form)
    log.info("%s", found.summary())
    if any(row.state == "failed" for row in found):
        raise typer.Exit(SOME_FAILED)
