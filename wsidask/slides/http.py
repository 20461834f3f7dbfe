"""Range requests over HTTP.

fsspec's own do not serve: it asks for a size with HEAD, which a URL signed for GET refuses, and it returns
the whole file in place of a range if the server ignores the header.
"""

import re
from typing import Any

from fsspec.asyn import sync

from wsidask.errors import StorageError
from wsidask.storage import HttpRefusal, StorageOptions, locate, public_url, retrying

MAX_UNRANGED_BYTES = 64 << 20
"""The largest file that is fetched whole from a server that ignores ranges."""


def size_and_version(address: str, options: StorageOptions | None) -> tuple[int, str]:
    fs, url = locate(address, options)

    async def request() -> tuple[int, str]:
        async with await _get(fs, url, 0, 1) as response:
            if response.status != 416:  # An empty file has no first byte.
                await _raise_for_status(response)
            headers = response.headers
            if response.status == 200:
                size = headers.get("Content-Length", "")
            else:
                size = "0" if response.status == 416 else headers.get("Content-Range", "").rpartition("/")[2]
                await response.read()
            if not size.isdigit():
                raise StorageError(f"{public_url(address)}: the server does not give the file's size")
            return int(size), (headers.get("ETag") or headers.get("Last-Modified", "")).strip('"')

    answer: tuple[int, str] = retrying(lambda: sync(fs.loop, request), address)
    return answer


def read_range(fs: Any, url: str, start: int, end: int) -> bytes:
    """The bytes asked for, or all of a small file if the server sends that."""

    async def request() -> bytes:
        async with await _get(fs, url, start, end) as response:
            await _raise_for_status(response)
            if response.status != 206 and not 0 <= (response.content_length or 0) <= MAX_UNRANGED_BYTES:
                raise StorageError(f"{public_url(url)}: the server does not answer range requests")
            return bytes(await response.read())

    return bytes(sync(fs.loop, request))


async def _raise_for_status(response: Any) -> None:
    """S3 says in the body of its answer that an object is archived, or that its key is refused."""
    if response.status >= 400:
        body = (await response.content.read(4096)).decode(errors="replace")
        error = dict(re.findall(r"<(Code|Message)>([^<]*)", body))
        raise HttpRefusal(response.status, error.get("Code", ""), error.get("Message", ""))


async def _get(fs: Any, url: str, start: int, end: int) -> Any:
    headers = fs.kwargs.get("headers", {}) | {
        "Range": f"bytes={start}-{end - 1}",
        "Accept-Encoding": "identity",
    }
    session = await fs.set_session()
    return await session.get(fs.encode_url(url), **fs.kwargs | {"headers": headers})
