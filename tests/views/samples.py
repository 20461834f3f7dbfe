"""Awkward text for the test archive, and readers of what the views write."""

import base64
from html.parser import HTMLParser

import imagecodecs
import numpy as np

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
MARKUP_SLIDE = "<b onclick='x'>é & #1%.tiff"
FORMULA = "=1+2"
SIGNED_URL = "https://user:hunter2@slides.invalid/a.svs?X-Amz-Signature=hunter2"
LABEL_RGB = (0, 255, 0)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.text = html, [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find(self, name, **wanted):
        return [found for tag, found in self.tags if tag == name and wanted.items() <= found.items()]

    def pictures(self, alt):
        sources = [found["src"].partition(",")[2] for found in self.find("img", alt=alt)]
        return [imagecodecs.jpeg8_decode(base64.b64decode(source)) for source in sources]


def alike(picture, original):
    """Whether two pictures differ by no more than JPEG's loss."""
    return picture.shape == original.shape and np.abs(picture.astype(int) - original).mean() < 7


def assert_inert(page):
    """Users' text made no element or handler, and no credential came through."""
    assert not page.find("script")
    assert not [name for _, found in page.tags for name in found if name.startswith("on")]
    assert all(found["src"].startswith("data:") for _, found in page.tags if "src" in found)
    assert "hunter2" not in page.html
