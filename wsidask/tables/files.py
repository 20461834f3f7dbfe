"""Small files that are read whole."""

from wsidask.errors import InputError
from wsidask.storage import Location, StorageOptions, locate, public_url, retrying


def read_bytes(location: Location, options: StorageOptions | None, limit_mb: int) -> bytes:
    """The content of a file on any file system, unless it is larger than a limit."""
    fs, path = locate(location, options)
    limit = limit_mb * 10**6

    def read() -> bytes:
        with fs.open(path, "rb") as file:
            if (getattr(file, "size", None) or 0) <= limit and len(content := file.read(limit + 1)) <= limit:
                return bytes(content)
        raise InputError(f"{public_url(location)} is larger than the limit of {limit_mb} MB; split it")

    return retrying(read, location)
