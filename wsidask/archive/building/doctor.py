"""Checking that the client and every worker can do their parts, before a long run finds out."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wsidask.archive.archive import listed, store_objects
from wsidask.archive.building import host_checks
from wsidask.archive.building.host_checks import Check, Exam, Finding, attempt
from wsidask.archive.rows import Row, Rows
from wsidask.cluster.connect import CONNECT_SECONDS, INDEX_RESOURCE, QUERY_RESOURCE, connect, workers_of
from wsidask.cluster.fanout import Fanout, Silence
from wsidask.encoding import Model
from wsidask.errors import ClusterError, InputError, WsidaskError
from wsidask.lazy_types import Client
from wsidask.recipe import choose_recipe
from wsidask.slides import discover
from wsidask.storage import Location, StorageOptions
from wsidask.store import manifest as manifests
from wsidask.store.models import read_model
from wsidask.store.objects import Objects

COLUMNS = ("host", "check", "state", "detail")
_MUST_AGREE = ("wsidask", "python", "dask", "distributed")
_QUERY_CHECKS = ("versions", "store read")
_MOST_SLIDES = 8
type Findings = dict[str, Finding]


class Checkup(Rows[Row]):
    """A row for each check on each host. Its state is `ok`, `warning` or `fault`."""

    @property
    def faults(self) -> list[Row]:
        return [row for row in self if row.state == "fault"]


def doctor(
    sources: Location | Iterable[Location] = (),
    store: Location | None = None,
    *,
    encoder: str | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    storage_options: StorageOptions | None = None,
    store_options: StorageOptions | None = None,
) -> Checkup:
    """Check versions, codecs, weights, and access to slides and a store, here and on every worker.

    The weights are the store's, or else those of `encoder`. Faults are returned, not raised.
    """
    if client is not None and scheduler is not None:
        raise InputError("give either a client or a scheduler")
    objects = None if store is None else store_objects(store, storage_options, store_options)
    checks: dict[str, Check] = {"versions": host_checks.versions, "codecs": host_checks.codecs}
    unprepared: Findings = {}
    with ExitStack() as stack:
        preparations = {"weights": partial(_weights, objects, encoder)}
        if named := listed(sources):
            preparations["slides"] = partial(_slides, named, storage_options)
        if objects:
            checks["store read"] = partial(host_checks.store_read, objects)
            preparations["store write"] = partial(_store_write, objects, stack)
        for name, prepare in preparations.items():
            try:
                checks[name] = prepare()
            except WsidaskError as error:
                unprepared[name] = Finding("fault", str(error))
        hosts = {"client": Exam(checks)() | unprepared}
        if client is not None or scheduler is not None:
            try:
                hosts |= _cluster(
                    client or stack.enter_context(connect(str(scheduler))), checks, hosts["client"]
                )
            except ClusterError as error:
                hosts["scheduler"] = {"answers": Finding("fault", str(error))}
    cells = ((host, name, *finding[:2]) for host, found in hosts.items() for name, finding in found.items())
    return Checkup((Row(dict(zip(COLUMNS, row, strict=True))) for row in cells), COLUMNS)


def _weights(objects: Objects | None, encoder: str | None) -> Check:
    manifest = manifests.latest(objects) if objects and manifests.exists(objects) else manifests.Manifest()
    recipe = choose_recipe(manifest.recipe, encoder=encoder)
    if recipe.encoder == "imported" or (manifest.recipe and not manifest.fit):
        return partial(Finding, "ok", "this store has no encoder")
    model = read_model(objects, manifest) if objects and manifest.fit else Model.create(recipe)
    return partial(host_checks.weights, model)


def _slides(sources: Sequence[Location], options: StorageOptions | None) -> Check:
    """One slide of each kind from each source."""
    kinds = {
        (n, file.suffix): file for n, source in enumerate(sources) for file in discover([source], options)
    }
    return partial(host_checks.slides, list(kinds.values())[:_MOST_SLIDES], options)


def _store_write(objects: Objects, stack: ExitStack) -> Check:
    """Leave a mark in the store for the workers to look for, until the stack closes."""
    scratch = host_checks.scratch_key()
    if objects.folder:
        new_folders = [path for path in (objects.folder, *objects.folder.parents) if not path.exists()]
        stack.callback(_remove_empty, new_folders)
    objects.write(f"{scratch}/mark", b"mark")
    stack.enter_context(suppress(WsidaskError))  # The check itself reports a refusal to delete.
    stack.callback(objects.delete, scratch)
    return partial(host_checks.store_write, objects, f"{scratch}/mark")


def _remove_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _cluster(client: Client, checks: Mapping[str, Check], own: Findings) -> dict[str, Findings]:
    workers = {address: set(facts["resources"]) for address, facts in sorted(workers_of(client).items())}

    def examine(worker: str) -> Findings:
        only_queries = QUERY_RESOURCE in workers[worker] and INDEX_RESOURCE not in workers[worker]
        exam = Exam({name: checks[name] for name in checks if name in _QUERY_CHECKS or not only_queries})
        try:
            found = Fanout(client).ask({worker: exam})[worker]
        except WsidaskError as error:
            return {"versions": Finding("fault", str(error))}
        if isinstance(found, Silence):
            return {"answers": Finding("fault", "it does not answer; it is frozen, cut off or dead")}
        return {name: _compared(name, finding, own[name]) for name, finding in found.items()}

    scheduler = {
        "versions": _compared("versions", attempt(partial(_scheduler_versions, client)), own["versions"]),
        "workers": _roles(list(workers.values())),
    }
    with ThreadPoolExecutor(64) as pool:
        return {"scheduler": scheduler, **dict(zip(workers, pool.map(examine, workers), strict=True))}


def _scheduler_versions(client: Client) -> Finding:
    async def ask() -> Any:
        assert client.scheduler is not None
        return await asyncio.wait_for(client.scheduler.versions(), CONNECT_SECONDS)

    packages = client.sync(ask)["packages"]
    found = {name: packages[name].removesuffix(".final.0") for name in ("python", "dask", "distributed")}
    return Finding("ok", ", ".join(map(" ".join, found.items())), found)


def _roles(resources: Sequence[set[str]]) -> Finding:
    if not resources:
        return Finding("fault", "the scheduler has no workers")
    querying, indexing = (sum(name in own for own in resources) for name in (QUERY_RESOURCE, INDEX_RESOURCE))
    if not querying:
        return Finding("ok", f"{len(resources)} for both indexing and queries")
    counts = f"{indexing} for indexing, {querying} for queries"
    if indexing and all(own & {QUERY_RESOURCE, INDEX_RESOURCE} for own in resources):
        return Finding("ok", counts)
    return Finding(
        "warning", f"{counts}; only workers started with --resources {INDEX_RESOURCE}=N will index"
    )


def _compared(check: str, theirs: Finding, ours: Finding) -> Finding:
    """A host's finding, held against the client's."""
    if theirs.observed is None or ours.observed is None:
        return theirs
    if check == "versions":
        return _compared_versions(theirs.observed, ours.observed)
    if check == "weights":
        if np.linalg.norm(theirs.observed - ours.observed) <= ours.tolerance * np.linalg.norm(ours.observed):
            return theirs
        return Finding("fault", "it encodes a tile differently from the client; use one environment for both")
    if theirs.observed == ours.observed:
        return theirs
    return Finding("fault", f"it does not see what the client sees at that address ({theirs.detail})")


def _compared_versions(theirs: Mapping[str, str], ours: Mapping[str, str]) -> Finding:
    def release(name: str, version: str) -> str:
        return version.rpartition(".")[0] if name == "python" else version

    differing = [n for n in theirs if n in ours and release(n, theirs[n]) != release(n, ours[n])]
    if not differing:
        return Finding("ok", "the same as the client's")
    detail = "; ".join(f"{name} {theirs[name]}, but the client has {ours[name]}" for name in differing)
    return Finding("fault" if set(differing) & set(_MUST_AGREE) else "warning", detail)
