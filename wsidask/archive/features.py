"""A slide's features as AnnData."""

from typing import TYPE_CHECKING

import numpy as np

from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError
from wsidask.ingest.encode import stored_cells
from wsidask.matrix import CodeMatrix

if TYPE_CHECKING:
    from anndata import AnnData


def to_anndata(source: Version, entry: Entry) -> AnnData:
    """From the features that the store keeps, or else from the file: imported again, or encoded again."""
    try:
        from anndata import AnnData
    except ImportError:
        raise InputError("features as AnnData need the extra wsidask[features]") from None
    import pandas as pd

    snapshot, scale, cell_px = source.snapshot, source.snapshot.scale, source.cell_px(entry)
    matrix, models = snapshot.matrix(entry), {scale: snapshot.model}
    _, tissue, features = stored_cells(snapshot.objects, entry, models, models, source.slide_options)[scale]
    rows, columns = np.nonzero(tissue)
    places = np.rint(np.c_[columns, rows] * cell_px)
    coded = CodeMatrix(matrix.codes, tissue)
    tiles = {"slide_id": entry.slide_id, "row": rows, "column": columns, "x": places[:, 0], "y": places[:, 1]}
    names = [f"{entry.slide_id}:{row}:{column}" for row, column in zip(rows, columns, strict=True)]
    facts = {
        "slide_id": entry.slide_id,
        "encoder": snapshot.model.name,
        "unit": "um" if entry.in_microns else "px",
        "tile_side": cell_px,
        "mpp": None if entry.in_microns else entry.mpp,
    }
    return AnnData(
        X=features,
        obs=pd.DataFrame(tiles | {"code": coded.codes[tissue]}, index=pd.Index(names, dtype=object)),
        obsm={"spatial": places, "bits": coded.bits()[:, : source.recipe.bits]},
        uns={"wsidask": {name: value for name, value in facts.items() if value is not None}},
    )
