"""Immutable Zarr groups, each known by a reference that vouches for its bytes."""

import uuid

import msgspec
import xxhash

from wsidask.errors import StoreError
from wsidask.reference import Ref
from wsidask.store.objects import Objects


class _Group[T](msgspec.Struct):
    zarr_format: int
    node_type: str
    attributes: T


class DamageError(StoreError):
    """An object is missing or altered."""

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged: {self.fault}; `wsidask verify` lists all damage"

    @property
    def fault(self) -> str:
        return str(self.args[1])


def damaged(objects: Objects, key: str, fault: str) -> DamageError:
    return DamageError(objects.url, f"{key} is {fault}")


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def encode_group(attributes: object) -> bytes:
    return msgspec.json.encode(_Group(3, "group", attributes))


def decode_group[T](content: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(content, type=_Group[kind]).attributes  # type: ignore[valid-type]


def new_path(folder: str, version: int) -> str:
    """A fresh path, marked with the version of the store that its writer had seen."""
    return f"{folder}/{version}-{uuid.uuid4().hex[:16]}"


def version_of(path: str) -> int | None:
    """The version that `new_path` marked a path with, or None for a path that it did not make."""
    version, dash, _ = path.rpartition("/")[2].partition("-")
    return int(version) if dash and version.isdecimal() else None


def write_node(objects: Objects, path: str, attributes: object) -> Ref:
    content = encode_group(attributes)
    objects.write(f"{path}/zarr.json", content)
    return Ref(path, checksum(content))


def read_checked(objects: Objects, key: str, expected: str) -> bytes:
    content = objects.read(key)
    if content is None or checksum(content) != expected:
        raise damaged(objects, key, "missing" if content is None else "altered")
    return content


def read_node[T](objects: Objects, ref: Ref, kind: type[T]) -> T:
    return decode_group(read_checked(objects, f"{ref.path}/zarr.json", ref.checksum), kind)
