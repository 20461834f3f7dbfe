"""Reviews and concepts, in SQLite. Each is a named collection of places: kept hits, or marked examples.

A concept is kept as its marks and is learned again from them, so it never outlives a removed patient.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from threading import RLock
from typing import Literal, Self

import msgspec
from msgspec.structs import astuple, replace

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError, StorageError
from wsidask.progress import counted
from wsidask.views.viewer.places import Place

MAX_ITEMS = 500
_SCHEMA = """
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS archive (url TEXT, removals TEXT);
CREATE TABLE IF NOT EXISTS collections (
    id TEXT PRIMARY KEY, kind TEXT, name TEXT, user TEXT, time TEXT, tile_mpp REAL, removed INTEGER);
CREATE TABLE IF NOT EXISTS items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    collection TEXT REFERENCES collections ON DELETE CASCADE, body TEXT);
CREATE INDEX IF NOT EXISTS items_by_collection ON items (collection);
"""

type Kind = Literal["review", "concept"]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Collection(msgspec.Struct, frozen=True):
    id: str
    kind: Kind
    name: str
    user: str
    time: str
    tile_mpp: float | None
    """The scale at which a concept is learned."""
    removed: int
    """How many items it has lost because their slides were removed."""

    @property
    def losses(self) -> str:
        lost = counted(self.removed, "region")
        return f"This {self.kind} has lost {lost} on slides that were removed." if self.removed else ""


class Anchored(msgspec.Struct, frozen=True):
    """A place, and what tells its slide from a later one of the same name. An outside slide's id does."""

    place: Place
    content: tuple[str, int] | None = None
    patient: str = ""

    @classmethod
    def on(cls, place: Place, entry: Entry | None) -> Self:
        return cls(place, content_of(entry), entry.patient_key) if entry else cls(place)


class Item(msgspec.Struct, frozen=True, omit_defaults=True):
    region: Anchored
    user: str
    time: str = msgspec.field(default_factory=_now)
    like: bool = True
    query: Anchored | None = None
    """What was searched for when this hit was kept."""
    figures: dict[str, float | bool | None] = {}
    note: str = ""


def content_of(entry: Entry) -> tuple[str, int]:
    return entry.digest, entry.scene


class Saved:
    def __init__(self, file: Path, archive_url: str, entries: Mapping[str, Entry]) -> None:
        self._file, self._lock = file, RLock()
        self.edition = secrets.token_hex(8)
        """Changes with every edit."""
        with self._explained():
            self._db = sqlite3.connect(file, check_same_thread=False, autocommit=True)
            self._db.executescript(_SCHEMA)
        with self.transaction() as db:
            known = [url for (url,) in db.execute("SELECT url FROM archive")]
            kept = [item.region for item in self.items().values() if item.region.content]
            if known != [archive_url] and kept and not any(map(_Finder(entries).find, kept)):
                raise InputError(f"{file} holds the reviews of {known[0]}; give another folder as --state")
            if known != [archive_url]:
                db.execute("DELETE FROM archive")
                db.execute("INSERT INTO archive VALUES (?, NULL)", [archive_url])

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def collections(self) -> list[tuple[Collection, int]]:
        """Each collection, newest first, and how many items it has."""
        count = "SELECT count(*) FROM items WHERE collection = collections.id"
        rows = self._rows(f"SELECT *, ({count}) FROM collections ORDER BY rowid DESC")
        return [(Collection(*row[:-1]), row[-1]) for row in rows]

    def collection(self, kind: Kind, id: str) -> Collection:
        for row in self._rows("SELECT * FROM collections WHERE kind = ? AND id = ?", kind, id):
            return Collection(*row)
        raise NotFoundError(f"there is no such {kind}; it may have been deleted")

    def items(self, collection: Collection | None = None) -> dict[int, Item]:
        """Those of one collection or of all, by id, oldest first."""
        chosen = ("WHERE collection = ?", collection.id) if collection else ("",)
        rows = self._rows(f"SELECT id, body FROM items {chosen[0]} ORDER BY id", *chosen[1:])
        return {id: msgspec.json.decode(body, type=Item) for id, body in rows}

    def create(self, kind: Kind, name: str, user: str, tile_mpp: float | None = None) -> Collection:
        collection = Collection(secrets.token_hex(12), kind, name, user, _now(), tile_mpp, 0)
        with self.transaction() as db:
            db.execute("INSERT INTO collections VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(collection))
        return collection

    def rename(self, collection: Collection, name: str) -> None:
        with self.transaction() as db:
            db.execute("UPDATE collections SET name = ? WHERE id = ?", [name, collection.id])

    def delete(self, collection: Collection) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM collections WHERE id = ?", [collection.id])

    def add(self, collection: Collection, items: Iterable[Item]) -> None:
        """A place is held once. Marked again, it takes the new mark; kept again, it keeps its note."""
        with self.transaction() as db:
            held = self.items(collection)
            ids = {item.region.place: id for id, item in held.items()}
            for item in {item.region.place: item for item in items}.values():
                if id := ids.get(item.region.place):
                    self._put(id, replace(held[id], like=item.like, note=item.note or held[id].note))
                else:
                    db.execute("INSERT INTO items VALUES (NULL, ?, ?)", [collection.id, _text(item)])
            if len(self.items(collection)) > MAX_ITEMS:
                raise InputError(f"a {collection.kind} holds at most {MAX_ITEMS} regions")

    def annotate(self, collection: Collection, id: int, note: str, user: str) -> None:
        with self.transaction():
            if not (item := self.items(collection).get(id)):
                raise NotFoundError("that hit is no longer in the review")
            self._put(id, replace(item, note=note, user=user, time=_now()))

    def drop(self, collection: Collection, id: int) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM items WHERE collection = ? AND id = ?", [collection.id, id])

    def follow(self, entries: Mapping[str, Entry], removals: str) -> None:
        """Take up the new names of moved slides, and erase what lies on removed ones.

        `removals` changes whenever something is removed from the archive. Until it does, a slide that is
        missing is not taken for removed: a run that reads a slide again may take it out for a while.
        """
        find = _Finder(entries).find
        with self.transaction() as db:
            erases = db.execute(
                "UPDATE archive SET removals = ? WHERE removals IS NOT ?", [removals] * 2
            ).rowcount

            def now(saved: Anchored | None) -> Anchored | None:
                return saved and (find(saved) or (None if erases else saved))

            for id, item in self.items().items():
                if not (region := now(item.region)):
                    owner = "SELECT collection FROM items WHERE id = ?"
                    db.execute(f"UPDATE collections SET removed = removed + 1 WHERE id = ({owner})", [id])
                    db.execute("DELETE FROM items WHERE id = ?", [id])
                elif (followed := replace(item, region=region, query=now(item.query))) != item:
                    self._put(id, followed)

    def _put(self, id: int, item: Item) -> None:
        self._db.execute("UPDATE items SET body = ? WHERE id = ?", [_text(item), id])

    def _rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._lock, self._explained():
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of the block's edits are made, or none. One may lie within another."""
        with self._lock, self._explained():
            before = self._db.total_changes
            self._db.execute("SAVEPOINT edit")
            try:
                yield self._db
            except BaseException:
                self._db.execute("ROLLBACK TO edit")
                raise
            finally:
                self._db.execute("RELEASE edit")
            if self._db.total_changes != before:
                self.edition = secrets.token_hex(8)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StorageError(f"{self._file} cannot be used: {error}") from None


class _Finder:
    """Finds saved places' slides in one version of the archive."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._by_content: dict[tuple[tuple[str, int], str], Entry] | None = None

    def find(self, saved: Anchored) -> Anchored | None:
        """The place as it is now. If its patient's slide has been scanned again, it keeps its old content."""
        if saved.content is None:
            return saved
        entry = self._entries.get(saved.place.slide)
        if entry and content_of(entry) == saved.content:
            return Anchored.on(saved.place, entry)
        if self._by_content is None:
            self._by_content = {(content_of(e), e.patient_key): e for e in self._entries.values() if e.digest}
        if moved := self._by_content.get((saved.content, saved.patient)):
            return Anchored.on(replace(saved.place, slide=moved.slide_id), moved)
        return saved if entry and entry.patient_key == saved.patient else None


def _text(item: Item) -> str:
    return msgspec.json.encode(item).decode()
