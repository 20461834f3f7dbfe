"""Looking at slides' headers before indexing them."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from wsidask.archive.archive import listed
from wsidask.archive.rows import Row, Rows
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.metadata import MetadataSource
from wsidask.catalogue.names import assign_ids
from wsidask.cluster.connect import cluster
from wsidask.cluster.tasks import Tasks
from wsidask.encoding import Model
from wsidask.ingest.encode import Job
from wsidask.ingest.moves import copy_digests
from wsidask.ingest.read import Reading, Resolution
from wsidask.ingest.survey import Survey
from wsidask.progress import counted
from wsidask.recipe import check_mpp, choose_recipe
from wsidask.slides import discover
from wsidask.storage import Location, StorageOptions

if TYPE_CHECKING:
    from distributed import Client
    from pandas import DataFrame

COLUMNS = ("slide_id", "url", "state", "format", "width_px", "height_px", "mpp", "tiles", "bytes", "reason")


class Surveyed(Rows[Row]):
    """A row a slide. `tiles` and `bytes` estimate what indexing it would encode and read."""

    def summary(self) -> str:
        states = ", ".join(f"{n:,} {state}" for state, n in Counter(row.state for row in self).most_common())
        tiles, nbytes = (sum(row[column] or 0 for row in self) for column in ("tiles", "bytes"))
        size = f"{nbytes / 1e9:,.1f} GB" if nbytes > 1e9 else f"{nbytes / 1e6:,.1f} MB"
        return (
            f"{counted(len(self), 'slide')}: {states}. "
            f"A full run would encode about {tiles:,} tiles and read {size}."
        )


def survey(
    sources: Location | Iterable[Location],
    *,
    metadata: Location | DataFrame | None = None,
    key_column: str | None = None,
    mpp: float | None = None,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    storage_options: StorageOptions | None = None,
) -> Surveyed:
    """Which slides are readable and at what resolution, which will fail and why, and the size of a run."""
    check_mpp(mpp)
    model = Model.create(choose_recipe(None, tile_px=tile_px, tile_mpp=tile_mpp))
    files = discover(listed(sources), storage_options)
    ids = assign_ids((file.url for file in files), [])
    table = MetadataSource(metadata, storage_options, key_column, columns=())
    digests = copy_digests(files, [], storage_options) if metadata is not None else {}
    contents = {ids[url]: content for url, content in digests.items()}
    descriptions = table.match({name: url for url, name in ids.items()}, digests=contents)
    descriptions.report()
    jobs = []
    for file in files:
        entry = descriptions.apply(Entry(slide_id=ids[file.url], url=file.url, state="failed"))
        jobs.append(Job(entry, Reading(file, Resolution.of(entry.metadata, mpp), storage_options)))
    with cluster(client, scheduler, workers) as running, Tasks(running) as tasks:
        found = tasks.map(Survey(model.recipe, model.input_px, run) for run in tasks.spread(jobs))
    return Surveyed((Row({c: facts.get(c) for c in COLUMNS}) for run in found for facts in run), COLUMNS)
