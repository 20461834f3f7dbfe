"""Archives of bare codes whose every distance can be worked out by hand."""

import json

import numpy as np
import pandas as pd
import shapely

import wsidask


def line(places):
    """Codes whose Hamming distances are the differences of these numbers."""
    return wsidask.CodeMatrix(np.uint64(2) ** np.atleast_2d(places).astype(np.uint64) - np.uint64(1))


def build(folder, matrices, **columns):
    table = pd.DataFrame({"slide": list(matrices), **columns}) if columns else None
    return wsidask.index_codes(matrices.items(), folder / "store.zarr", metadata=table)


def annotate(folder, slide_id, *boxes):
    """Each box is a class, then its left, top, right and bottom in cells."""
    folder.mkdir(parents=True, exist_ok=True)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(*(256 * edge for edge in edges)).__geo_interface__,
            "properties": {"classification": {"name": label}},
        }
        for label, *edges in boxes
    ]
    (folder / f"{slide_id}.geojson").write_text(json.dumps(features))
    return folder
