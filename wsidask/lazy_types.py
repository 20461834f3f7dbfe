"""Types that public signatures name, and that are slow to import or lie in a higher layer.

An alias is evaluated only when asked for, so `inspect.signature` works with none of them imported.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import anndata
    import distributed
    import matplotlib.figure
    import pandas
    import shapely.geometry.base

    import wsidask.annotations
    import wsidask.archive.archive
    import wsidask.archive.concept
    import wsidask.archive.hits
    import wsidask.archive.resolving.resolver
    import wsidask.slides

type AnnData = anndata.AnnData
type Annotation = wsidask.annotations.Annotation
type Archive = wsidask.archive.archive.Archive
type BaseGeometry = shapely.geometry.base.BaseGeometry
type Batch = wsidask.archive.hits.Batch
type Client = distributed.Client
type Concept = wsidask.archive.concept.Concept
type DataFrame = pandas.DataFrame
type Figure = matplotlib.figure.Figure
type Hit = wsidask.archive.hits.Hit
type Hits = wsidask.archive.hits.Hits
type QueryLike = wsidask.archive.resolving.resolver.QueryLike
type Slide = wsidask.slides.Slide
type SlideFile = wsidask.slides.SlideFile
