"""The search command."""

import json
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import BadParameter, Option

from wsidask.cli import options
from wsidask.cli.concepts import Like, Unlike, WithExamples, load_concept, read_examples
from wsidask.cli.output import print_rows, print_text
from wsidask.progress import counted, log

if TYPE_CHECKING:
    from wsidask.archive.hits import Batch, Hits
    from wsidask.archive.options import SearchOptions

app = typer.Typer()


@app.command(cls=WithExamples)
def search(
    store: options.Store,
    image: Annotated[str | None, Option(metavar="FILE", help="A picture to search for.")] = None,
    mpp: Annotated[
        float | None, Option(help="The µm/px of a query that states none. [default: found, for a picture]")
    ] = None,
    slide: Annotated[str | None, Option(help="A slide's id or URL. Alone, it finds similar slides.")] = None,
    box: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="A box on the slide, in level-0 pixels.")
    ] = None,
    annotation: Annotated[
        str | None, Option(metavar="FILE", help="Regions on the slide, a query each.")
    ] = None,
    concept: Annotated[
        str | None, Option(metavar="FILE", help="A concept that `learn` wrote, in place of a query.")
    ] = None,
    features: Annotated[
        str | None,
        Option(metavar="FILE", help="Features to search for: an .h5 file, or a .npy vector or grid."),
    ] = None,
    like: Like = None,
    unlike: Unlike = None,
    size: Annotated[
        int | None, Option(min=1, help="The side of a concept's hits, in tiles. [default: its examples']")
    ] = None,
    k: Annotated[int, Option("-k", min=1, help="How many hits.")] = 20,
    distance: options.Distance = "near",
    proposals: Annotated[
        Literal["auto", "index", "scan", "c1", "c2"] | None,
        Option(help="How windows are found. scan is exact. [default: auto, or the store's preset]"),
    ] = None,
    effort: Annotated[float, Option(help="Above 1, the index takes longer and misses less.")] = 1.0,
    sample: Annotated[float, Option(help="The share of C2 proposals to rank.")] = 1.0,
    rerank: Annotated[
        str | None,
        Option(metavar="MODEL|features", help="Order the best candidates by a model, or by their features."),
    ] = None,
    where: options.Where = None,
    include_own: Annotated[
        bool, Option("--include-own", help="Allow the query's own slide and patient.")
    ] = False,
    per_slide: Annotated[int, Option(min=1, help="The most hits from one slide.")] = 3,
    per_patient: Annotated[int | None, Option(min=1, help="The most hits from one patient.")] = None,
    per: Annotated[
        list[str] | None, Option(metavar="COLUMN=N", help="The most hits from slides that share a value.")
    ] = None,
    other: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Only slides that differ from the query's in this.")
    ] = None,
    patient: Annotated[
        str | None, Option(metavar="ID", help="The query's patient, whose slides are then left out.")
    ] = None,
    min_strength: Annotated[float, Option(min=0, max=1, help="Leave out hits of less strength.")] = 0.0,
    tile_mpp: Annotated[
        float | None, Option(help="The store's scale to search. [default: the one that suits the query]")
    ] = None,
    no_turn: Annotated[
        bool, Option("--no-turn", help="Match a long query only with tissue that lies as it does.")
    ] = False,
    label_column: options.LabelColumn = None,
    form: Annotated[
        Literal["table", "json", "csv", "geojson"], Option("--format", help="What to print.")
    ] = "table",
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page with the hits' pictures.")
    ] = None,
    qupath: Annotated[
        str | None, Option(metavar="FOLDER", help="Write a GeoJSON file for each slide that has hits.")
    ] = None,
    export: Annotated[
        str | None, Option(metavar="FOLDER", help="Write the hits as PNG patches, with a table of them.")
    ] = None,
    export_mpp: Annotated[
        float | None, Option(help="The patches' µm/px. [default: the scale that was searched]")
    ] = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Find the regions most like a picture, a part of a slide, or a concept."""
    if sum(form is not None for form in (image, slide, concept, features)) != 1:
        raise BadParameter("give either --image or --slide, or else --concept or --features")
    if (box or annotation) and (not slide or (box and annotation)):
        raise BadParameter("--slide takes either --box or --annotation, and --image takes neither")
    if (annotation and (like or unlike)) or (export_mpp and not export):
        raise BadParameter("--like and --unlike refine one query, and --export-mpp needs --export")
    if "" in (image, slide, annotation, concept, features):
        raise BadParameter("--image, --slide, --annotation, --concept and --features cannot be empty")
    corners = options.parse_box(box)
    from wsidask.archive.options import parse_caps
    from wsidask.storage import redact
    from wsidask.tables import parse_where

    if report is not None:
        from wsidask.reports.pages import html_path

        report = html_path(report)
    found: Hits | Batch
    asked: SearchOptions = {
        "k": k,
        "distance": distance,
        "proposals": proposals,
        "effort": effort,
        "sample": sample,
        "where": parse_where(where or ()),
        "include_own": include_own,
        "per_slide": per_slide,
        "per_patient": per_patient,
        "per": parse_caps(per or []),
        "other": other,
        "patient": patient,
        "min_strength": min_strength,
        "tile_mpp": tile_mpp,
        "turn": not no_turn,
        "size": size,
        "rerank": rerank,
    }
    with options.open_archive(store, storage_option, store_option, scheduler) as archive:
        options.refuse_namesakes(archive, slide)
        if slide and annotation:
            found = batch = archive.search_annotations(slide, annotation, mpp=mpp, **asked)
            answers, rows = list(batch), batch.rows()
        else:
            found = hits = archive.search(
                load_concept(archive, concept) if concept else image,
                features=features,
                slide=slide,
                box=corners,
                like=read_examples(archive, like),
                unlike=read_examples(archive, unlike),
                mpp=mpp,
                **asked,
            )
            answers, rows = [hits], hits  # type: ignore[assignment]
        if export and rows:
            patches = sum(bool(row.file) for row in found.export(export, mpp=export_mpp))
            log.info("wrote the hits as patches (%d), with patches.csv, to %s", patches, redact(export))
    if form == "geojson":
        from wsidask.reports.geojson import to_geojson

        print_text(json.dumps(to_geojson(found, label_column)))
    else:
        print_rows(rows.to_dicts(), rows.columns, form)
    for hits in answers:
        tell(hits, label_column)
    if qupath:
        from wsidask.reports.geojson import write_geojson

        files = write_geojson(found, qupath, label_column)
        log.info("wrote %d GeoJSON files to %s; import each on its own slide", len(files), redact(qupath))
    elif form == "geojson" and len({row.slide_id for row in rows}) > 1:
        log.info("QuPath puts a whole file on one slide, so use --qupath FOLDER to get a file for each.")
    if report:
        from wsidask.reports.report import write_report

        write_report(found, report, label_column)
        log.info("wrote %s", redact(report))


def tell(hits: Hits, label_column: str | None = None) -> None:
    """Say how the hits were found, and tally their diagnoses."""
    name, (rows, columns) = hits.query.name and f"{hits.query.name}: ", hits.query.matrix.shape
    kind = "windows" if hits.concept else "a query"
    log.info(
        "%s%s for %s of %d x %d tiles at %g µm/px (route: %s, %s, proposals: %s)",
        *(name, counted(len(hits), "hit"), kind, columns, rows, hits.tile_mpp, hits.route),
        *("exact" if hits.exact else "approximate", f"{hits.proposals:,}"),
    )
    for note in hits.notes:
        log.info("%s", note)
    if tally := hits.tally(label_column):
        counts = ", ".join(f"{row.patients} {row.label} (weight {row.weight:.2f})" for row in tally)
        log.info("Patients among these similar cases: %s. This is a tally, not a diagnosis.", counts)
