"""The one form that everything a user marks is brought to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry
from wsidask.matrix import CodeMatrix, Window

if TYPE_CHECKING:
    from wsidask.slides import Slide

type Box = tuple[float, float, float, float]
"""Left, top, width and height, in level-0 pixels."""


@dataclass(frozen=True, eq=False)
class Query:
    """The codes that a search looks for, and where they come from."""

    matrix: CodeMatrix
    given: Any = field(repr=False)
    """What the user passed. A hit or a slide's id has become a `Region`."""
    mpp: float | None = None
    """The resolution of the query's slide or picture, in µm/px: stated, given or found."""
    own: Entry | None = None
    """The indexed slide that it comes from."""
    patient: str | None = None
    whole: bool = False
    """Whether it asks for similar slides, and not for similar regions."""
    name: str = ""
    notes: tuple[str, ...] = ()
    tile_mpp: float | None = None
    """The store's scale that the codes belong to. None stands for the main scale."""
    box: Box | None = None
    """The part of its slide or picture that the matrix covers."""
    window: Window | None = None
    """The cells of its own slide's grid that the matrix was cut from, if no pixel was read."""
    open_slide: Callable[[], Slide] | None = field(default=None, repr=False)
    """Opens the slide or picture that `box` lies on."""
    features: NDArray[np.float32] | None = field(default=None, repr=False)
    """If it was encoded for this search: a row for each tissue cell, in row-major order."""
    foreign: bool = False
    """Whether it is unlike all tissue that the model was fitted on."""
    mpp_found: bool = False
    """Whether `mpp` was found by searching, because nothing stated it."""
    origin: tuple[Entry, Window] | None = None
    """The window that a picture was taken from, if the slide's pixels have confirmed it."""

    @classmethod
    def blank(cls, given: Any, **known: Any) -> Self:
        """A query that has no codes yet, as if it were all glass."""
        return cls(CodeMatrix([[0]], [[False]]), given, **known)
