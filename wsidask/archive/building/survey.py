"""Looking at slides' headers before indexing them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

from wsidask.archive.archive import listed
from wsidask.archive.building.workers import task_queue
from wsidask.archive.rows import Row, Rows
from wsidask.catalogue.catalogue import Catalogue
from wsidask.encoding import Model
from wsidask.ingest.plan import Intake, jobs_of, plan
from wsidask.ingest.read import Cut
from wsidask.ingest.survey import survey_files
from wsidask.ingest.table import open_table, report
from wsidask.lazy_types import Client, DataFrame
from wsidask.progress import counted
from wsidask.recipe import Scales, check_mpp, choose_recipe
from wsidask.slides import discover, passed_over_text, report_unused_mpp
from wsidask.storage import Location, StorageOptions

COLUMNS = ("slide_id", "url", "state", "format", "width_px", "height_px", "mpp", "tiles", "bytes", "reason")


class Surveyed(Rows[Row]):
    """A row a slide. `tiles` and `bytes` estimate what indexing it would encode and read."""

    passed_over: Mapping[str, int]
    """How many files in the sources were not taken for slides, by the reason."""

    def summary(self) -> str:
        states = ", ".join(f"{n:,} {state}" for state, n in Counter(row.state for row in self).most_common())
        tiles, nbytes = (sum(row[column] or 0 for row in self) for column in ("tiles", "bytes"))
        size = f"{nbytes / 1e9:,.1f} GB" if nbytes > 1e9 else f"{nbytes / 1e6:,.1f} MB"
        passed_over = f"; {passed_over_text(self.passed_over)}" if self.passed_over else ""
        return (
            f"{counted(len(self), 'slide')}: {states}{passed_over}. "
            f"A full run would encode about {tiles:,} tiles and read {size}."
        )


def survey(
    sources: Location | Iterable[Location],
    *,
    metadata: Location | DataFrame | None = None,
    key_column: str | None = None,
    mpp: float | None = None,
    tile_px: int | None = None,
    tile_mpp: Scales | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    storage_options: StorageOptions | None = None,
) -> Surveyed:
    """Which slides are readable and at what resolution, which will fail and why, and the size of a run."""
    check_mpp(mpp)
    recipe = choose_recipe(None, tile_px=tile_px, tile_mpp=tile_mpp)
    input_px = Model.create(recipe.at(0)).input_px
    cuts = [Cut(scale, recipe.at(scale), input_px) for scale in range(len(recipe.scales))]
    files = discover(listed(sources), storage_options)
    table = open_table(metadata, storage_options, key_column, columns=())
    intake = Intake([], files, storage_options, table, mpp)
    decision = plan(Catalogue(), intake).decision
    report(decision)
    with task_queue(client, scheduler, workers) as tasks:
        found = tasks.map(partial(survey_files, cuts, run) for run in tasks.split(jobs_of(decision, intake)))
    rows = Surveyed((Row({c: facts.get(c) for c in COLUMNS}) for run in found for facts in run), COLUMNS)
    rows.passed_over = files.passed_over
    report_unused_mpp(mpp, {row.slide_id: row.mpp for row in rows})
    return rows
