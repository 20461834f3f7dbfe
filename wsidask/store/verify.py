"""Reading a whole store against its checksums."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from wsidask.catalogue.entry import kept_features
from wsidask.reference import Ref
from wsidask.store import manifest as manifests
from wsidask.store.bundles import Bundle
from wsidask.store.nodes import DamageError, checksum, encode_group, read_checked
from wsidask.store.objects import Objects
from wsidask.store.pages import Pages


def find_damage(objects: Objects) -> list[str]:
    """One line for each missing or altered object of the newest version. It bypasses every cache."""
    with suppress(DamageError):
        manifests.require(objects)
    faults: list[str] = []

    def attempt(check: Callable[[], object]) -> None:
        try:
            check()
        except DamageError as error:
            faults.append(error.fault)

    def check_document(path: str, expected: str) -> None:
        attempt(partial(read_checked, objects, f"{path}/zarr.json".lstrip("/"), expected))

    def check_arrays(ref: Ref) -> None:
        bundle = Bundle(objects, ref)
        for name in bundle.names:
            attempt(partial(bundle.check_metadata, name))
            attempt(partial(bundle.read, name))

    def check_version() -> None:
        manifest = manifests.latest(objects)
        bundles: list[Ref | None] = [*manifest.segments, *manifest.fits]
        pages = Pages(objects)
        for ref in filter(None, [*manifest.catalogue, manifest.removals]):
            check_document(ref.path, ref.checksum)
        attempt(lambda: bundles.extend(kept_features(pages.entries(manifest.catalogue).values())))
        checks = [partial(check_arrays, ref) for ref in bundles if ref]
        history = [partial(manifests.read_manifest, objects, n) for n in range(1, manifest.version)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(attempt, [*checks, *history]))

    if objects.read("zarr.json") not in manifests.ROOTS:
        check_document("", checksum(manifests.ROOT))
    for folder in manifests.FOLDERS:
        check_document(folder, checksum(encode_group({})))
    attempt(partial(manifests.check_hint, objects))
    attempt(check_version)
    return sorted(set(faults))
