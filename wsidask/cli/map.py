"""The map command."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, BadParameter, Option

from wsidask.cli import options
from wsidask.progress import log

app = typer.Typer()
PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


@app.command("map")
def map_slide(
    slide: Annotated[str, Argument(metavar="SLIDE", help="A slide's file or URL; with --store, or its id.")],
    box: Annotated[str | None, Option(metavar="X,Y,W,H", help="The query, in level-0 pixels.")] = None,
    annotation: Annotated[
        str | None, Option(metavar="FILE", help="The query: all regions of this file together.")
    ] = None,
    image: Annotated[str | None, Option(metavar="FILE", help="The query, as a picture.")] = None,
    concept: Annotated[
        str | None, Option(metavar="FILE", help="A concept, in place of a query. It needs --store.")
    ] = None,
    query_slide: Annotated[
        str | None, Option(metavar="SLIDE", help="Where the box or annotation lies. [default: on SLIDE]")
    ] = None,
    store: Annotated[
        str | None, Option(metavar="URL", help="Compare this archive's codes in place of the pixels.")
    ] = None,
    descriptor: Annotated[
        Literal["histogram", "cooccurrence"] | None, Option(help="What is compared. [default: histogram]")
    ] = None,
    metric: Annotated[Literal["l1", "l2", "chi2"] | None, Option(help="How. [default: l1]")] = None,
    tile_px: options.TilePx = None,
    tile_mpp: options.TileMpp = None,
    mask: Annotated[
        Literal["auto", "none"] | None, Option(help="Leave out glass and ink. [default: auto]")
    ] = None,
    mpp: options.Mpp = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The picture: PNG, JPEG, SVG or PDF.")
    ] = Path("similarity-map.png"),
    array: Annotated[
        Path | None, Option(metavar="FILE", help="The array: NPY or CSV. [default: NPY beside the picture]")
    ] = None,
    qupath: Annotated[
        Path | None,
        Option(metavar="FILE", help="A concept's regions, as GeoJSON. [default: beside the picture]"),
    ] = None,
    storage_option: options.StorageOption = None,
    store_option: options.StoreOption = None,
) -> None:
    """Draw how like a query or a concept each tile of a slide is."""
    forms = sum(form is not None for form in (box, annotation, image, concept))
    if forms != 1 or ((image or concept) and query_slide):
        raise BadParameter(
            "give one query: --box or --annotation, with or without --query-slide; --image; or --concept"
        )
    if (concept and not store) or (qupath and not concept):
        raise BadParameter("--qupath needs --concept, and --concept needs --store")
    corners = options.parse_box(box)
    output = writable("--output", output)
    array = writable("--array", array or output.with_suffix(".npy"), (".npy", ".csv"))
    qupath = writable("--qupath", qupath or output.with_suffix(".regions.geojson"), (".geojson",))
    if output.resolve() in [Path(name).resolve() for name in (slide, image, query_slide) if name]:
        raise BadParameter("--output would overwrite an input; name another file")
    import numpy as np

    from wsidask.archive.concept import Concept, read_concept
    from wsidask.maps import similarity_map
    from wsidask.region import Region

    storage = options.fsspec_options(storage_option)
    query: Region | Concept | str | None = read_concept(concept, storage) if concept else image
    if corners:
        query = Region(query_slide or slide, corners[0], corners[1], corners[2], corners[3])
    elif annotation:
        from wsidask.annotations import joined, read_annotations

        query = Region(query_slide or slide, annotation=joined(read_annotations(annotation, storage)))
    archive = options.open_archive(store, storage_option, store_option) if store else None
    if archive:
        options.refuse_namesakes(archive, slide, query_slide)
    found = similarity_map(
        slide,
        query,
        archive=archive,
        descriptor=descriptor,
        metric=metric,
        tile_px=tile_px,
        tile_mpp=tile_mpp,
        mask=mask,
        mpp=mpp,
        storage_options=storage,
    )
    with array.open("wb") as file:
        if array.suffix.lower() == ".csv":
            np.savetxt(file, found.similarity, "%.6f", ",")
        else:
            np.save(file, found.similarity)
    found.figure().savefig(output, dpi=120)
    if concept:
        qupath.write_text(json.dumps(found.to_geojson()), encoding="utf-8")
        log.info("wrote the concept's regions, for QuPath, to %s", qupath)
    for note in found.notes:
        log.info("%s", note)
    rows, columns = found.similarity.shape
    log.info("wrote %s and %s: %d rows of %d cells, each %g px", output, array, rows, columns, found.cell_px)


def writable(option: str, path: Path, suffixes: Sequence[str] = PICTURES) -> Path:
    """Refuse a file that could not be written, before the work is done."""
    path = path.expanduser()
    if path.suffix.lower() not in suffixes:
        raise BadParameter(f"{option} takes a file that ends in {' or '.join(suffixes)}, not {path.name!r}")
    if not path.parent.is_dir():
        raise BadParameter(f"{option}: the folder {str(path.parent)!r} does not exist")
    return path
