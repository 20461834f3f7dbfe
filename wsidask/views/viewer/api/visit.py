"""What the handlers share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from msgspec import Meta
from starlette.responses import Response

from wsidask import labels
from wsidask.catalogue.entry import Entry
from wsidask.reports.frames import Frame
from wsidask.views.viewer.outside import OutsideSlide
from wsidask.views.viewer.places import Place, described
from wsidask.views.viewer.service import Service, revision

type Terms = Annotated[tuple[str, ...], Meta(max_length=100)]
type Words = Annotated[str, Meta(max_length=200)]


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A request's arguments. A name that the route does not know is refused."""


@dataclass(frozen=True)
class Visit:
    """One request by one user."""

    service: Service
    user: str

    def sees(self, action: str, slides: Iterable[Entry | OutsideSlide]) -> None:
        """Enter slides in the audit log."""
        names = (slide.slide_id if isinstance(slide, Entry) else slide.file.url for slide in slides)
        self.service.audit.record(self.user, action, names)

    def card(self, slide: Entry | OutsideSlide, place: Place, frame: Frame) -> dict[str, Any]:
        """What the page needs to picture a place, to open it, and to send it back."""
        label = (
            labels.label_in(slide.metadata, self.service.label_column) if isinstance(slide, Entry) else None
        )
        return {
            "place": place,
            "frame": described(frame),
            "name": name_of(slide),
            "label": label,
            "revision": revision(slide),
        }


def name_of(slide: Entry | OutsideSlide) -> str:
    return slide.slide_id if isinstance(slide, Entry) else slide.name


def download(content: str | bytes, media_type: str, name: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    body = content.encode(errors="replace") if isinstance(content, str) else content
    return Response(body, headers={"Content-Disposition": disposition}, media_type=media_type)
