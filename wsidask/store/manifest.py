"""Numbered manifests, each one whole version of a store, and the root that they hang from."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from wsidask.errors import NotFoundError, StoreError
from wsidask.recipe import Recipe
from wsidask.reference import Ref
from wsidask.store.nodes import checksum, damaged, decode_group, encode_group
from wsidask.store.objects import Objects

FORMAT = 2
FOLDERS = ("catalogue", "features", "models", "removals", "segments")
ROOTS = [encode_group({"wsidask_format": number}) for number in range(1, FORMAT + 1)]
ROOT = ROOTS[-1]
PROVISIONAL_BELOW_SLIDES = 200
_HINT = "manifests/zarr.json"
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


class OutdatedError(StoreError):
    """Another writer changed the store so that what was begun cannot be finished, and must be redone."""


class SegmentRef(Ref, frozen=True):
    slides: int
    tiles: int
    nbytes: int
    scale: int = 0
    """The number of the scale whose codes it holds."""


class Fit(Ref, frozen=True):
    """A fitted model: its arrays, what else pins its encoder, and how many slides it saw."""

    settings: dict[str, str]
    slides: int

    @property
    def provisional(self) -> bool:
        return self.slides < PROVISIONAL_BELOW_SLIDES


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    version: int = 0
    commit: str = ""
    time: float = 0
    recipe: Recipe | None = None
    fit: Fit | None = None
    """The main scale's."""
    other_fits: tuple[Fit, ...] = ()
    unfinished_scales: tuple[int, ...] = ()
    """The numbers of scales that are still being added, which searches must not use."""
    keep_features: bool = False
    catalogue: tuple[Ref, ...] = ()
    segments: tuple[SegmentRef, ...] = ()
    removals: Ref | None = None
    fence: int = 0
    """Objects begun before this version may have been collected, so they can no longer be committed."""

    @property
    def fits(self) -> tuple[Fit, ...]:
        """By the scale's number. A store has one for every scale, or none at all."""
        return (self.fit, *self.other_fits) if self.fit else ()

    def segments_at(self, scale: int) -> list[SegmentRef]:
        return [ref for ref in self.segments if ref.scale == scale]

    @property
    def paths(self) -> set[str]:
        return {ref.path for ref in (*self.fits, self.removals, *self.catalogue, *self.segments) if ref}


class _Root(msgspec.Struct):
    wsidask_format: int


class _Hint(msgspec.Struct):
    at_least: int


class _Sealed(msgspec.Struct):
    manifest: msgspec.Raw
    checksum: str


def exists(objects: Objects) -> bool:
    """Whether a store is there. A place that holds something else is an error."""
    occupied = objects.read("zarr.json") is not None or objects.names()
    if not occupied:
        return False
    try:
        found = decode_group(objects.read("zarr.json") or b"", _Root).wsidask_format
    except _UNREADABLE:
        if objects.read(_key(1)):
            raise damaged(objects, "zarr.json", "missing or altered") from None
        raise StoreError(f"{objects.url} is not a wsidask store") from None
    if found > FORMAT:
        raise StoreError(f"{objects.url} has store format {found}; upgrade wsidask, which reads {FORMAT}")
    return True


def require(objects: Objects) -> None:
    if not exists(objects):
        raise NotFoundError(f"there is no store at {objects.url}; `wsidask index` creates one")


def initialise(objects: Objects) -> None:
    """Lay out an empty store. Racing or interrupted calls do no harm."""
    try:
        objects.create("zarr.json", ROOT)
    except NotFoundError:
        raise NotFoundError(
            f"cannot create {objects.url}: the bucket or folder above it is missing"
        ) from None
    if objects.create("zarr.json", ROOT + b"\n"):
        objects.write("zarr.json", ROOT)
        raise StoreError(
            f"{objects.url} ignores conditional writes, so it could lose commits; store elsewhere"
        )
    for folder in FOLDERS:
        objects.create(f"{folder}/zarr.json", encode_group({}))
    objects.create(_HINT, encode_group(_Hint(0)))


def shut_out_older_releases(objects: Objects) -> None:
    """Mark the root with this format. Earlier releases, which would drop what it adds, then refuse it."""
    if objects.read("zarr.json") != ROOT:
        objects.write("zarr.json", ROOT)


def read_manifest(objects: Objects, version: int) -> Manifest:
    found = _find(objects, version) if version else Manifest()
    if found is None:
        raise damaged(objects, _key(version), "missing")
    return found


def latest(objects: Objects) -> Manifest:
    """The newest manifest. A hint spares a listing, and reveals the loss of the newest."""
    hinted = _read_hint(objects)
    if hinted is None:
        listed = objects.names("manifests")
        hinted = max([int(name) - 1 for name in listed if name.isdecimal()], default=0)
        if not listed and set(objects.names("catalogue")) - {"zarr.json"}:
            raise damaged(objects, "manifests", "missing")
    manifest = read_manifest(objects, hinted)
    while following := _find(objects, manifest.version + 1):
        manifest = following
    return manifest


@contextmanager
def reading_version(objects: Objects, version: int) -> Iterator[None]:
    """Tell damage from the loss of objects that were collected after this version was replaced."""
    try:
        yield
    except StoreError:
        if latest(objects).fence > version:
            raise OutdatedError(f"version {version} of {objects.url} has been collected; try again") from None
        raise


def publish(objects: Objects, manifest: Manifest) -> bool:
    """Claim the manifest's number. False means that another writer came first."""
    won = objects.create(_key(manifest.version), _seal(msgspec.json.encode(manifest)))
    if won:
        objects.write(_HINT, encode_group(_Hint(manifest.version)))
    return won


def check_hint(objects: Objects) -> None:
    if _read_hint(objects) is None:
        raise damaged(objects, _HINT, "missing or altered")


def _read_hint(objects: Objects) -> int | None:
    content = objects.read(_HINT) or b""
    with suppress(*_UNREADABLE):
        hint = decode_group(content, _Hint)
        if encode_group(hint) == content:
            return hint.at_least
    return None


def _find(objects: Objects, version: int) -> Manifest | None:
    content = objects.read(_key(version))
    if content is None:
        return None
    with suppress(*_UNREADABLE):
        raw = bytes(decode_group(content, _Sealed).manifest)
        if _seal(raw) == content:
            return msgspec.json.decode(raw, type=Manifest)
    raise damaged(objects, _key(version), "altered")


def _seal(raw: bytes) -> bytes:
    return encode_group(_Sealed(msgspec.Raw(raw), checksum(raw)))


def _key(version: int) -> str:
    return f"manifests/{version:010d}/zarr.json"
