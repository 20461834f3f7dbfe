"""Every error that wsidask raises on purpose. Each message is one line that names the cause."""


class WsidaskError(Exception):
    """The base of all wsidask errors."""


class InputError(WsidaskError, ValueError):
    """A query, table, option or other input cannot be used as given."""


class NoTissueError(InputError):
    """A query holds nothing to search for: it is all glass, or lies outside its slide."""


class NotFoundError(WsidaskError, FileNotFoundError):
    """A path, a store or a slide does not exist."""


class SlideError(WsidaskError, ValueError):
    """One slide cannot be read because of what its file holds. Reading it again gives the same result."""


class NotASlideError(SlideError):
    """A file's content is of no known image format."""


class SlideSetupError(SlideError):
    """One slide cannot be read as things are set up: it needs a resolution, an extra or another try."""


class StorageError(WsidaskError, OSError):
    """One object could not be read or written, even after retries."""


class FatalStorageError(StorageError):
    """No further object will fare better: the credentials are missing or expired, or the disk is full."""


class StoreError(WsidaskError):
    """A store is not one, is damaged, or was written by a later release."""


class ClusterError(WsidaskError):
    """The Dask cluster cannot do the job."""
