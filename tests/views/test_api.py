import json
import re
import signal
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.request import Request, urlopen

import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile

import wsidask
from tests.support import PYTHON, running_cluster, wait_until
from tests.views.client import QUERY, places
from tests.views.samples import LABEL_RGB, MARKUP_SLIDE, Page, alike
from wsidask import Region
from wsidask.errors import InputError
from wsidask.search import distance_map
from wsidask.views.viewer import serving, warming

ROUTES = [
    "/",
    "/static/main.js",
    "/leaflet/leaflet.css",
    "/api/archive",
    "/api/slides",
    "/api/search",
    "/none",
]


def test_searches_agree_with_the_library(ask, archive, hits, folder):
    answer = ask("/api/search", QUERY).json
    assert places(answer["hits"]) == places(hits)
    assert {vote["label"]: vote["hits"] for vote in answer["tally"]} == Counter(hits.labels())
    assert {vote["label"]: vote["patients"] for vote in answer["tally"]} == hits.vote()
    assert answer["query"] == {"tiles": 4, "slide_id": "a.tiff", "box": QUERY["box"]}
    assert ask("/api/result", search=answer["search"]).json == answer
    assert "hunter2" not in str([answer, ask("/api/slides").json, ask("/api/archive").json])

    ring = [(0, 0), (900, 0), (0, 800)]
    asked = {"slide": "b.tiff", "polygon": ring, "where": ["age>=50"], "distance": "far", "per_slide": 1}
    expected = archive.search(
        Region("b.tiff", polygon=shapely.Polygon(ring)), where={"age": (50, 99)}, distance="far", per_slide=1
    )
    assert places(ask("/api/search", asked).json["hits"]) == places(expected) != []
    assert places(ask("/api/search", {"slide": "b.tiff"}).json["hits"]) == places(
        archive.search(slide="b.tiff")
    )
    assert ask("/api/search", {"slide": "b.tiff", "polygon": [(0, 0), (600, 600), (600, 0), (0, 600)]}).json[
        "hits"
    ]

    rgb = tifffile.imread(folder / "slides" / "b.tiff")[:512, :768]
    for encode in imagecodecs.png_encode, imagecodecs.bmp_encode:
        answer = ask("/api/search/image", encode(rgb), mpp=1, k=5).json
        assert places(answer["hits"]) == places(archive.search(rgb, mpp=1, k=5))
    assert answer["query"]["width_um"] == pytest.approx(768)
    assert imagecodecs.jpeg8_decode(ask("/api/snapshot", search=answer["search"]).content).shape == (
        341,
        512,
        3,
    )
    page = Page(ask("/api/report", search=answer["search"]).content.decode())
    assert page.find("span", **{"class": "scale"})[0]["style"] == f"width:{100 * 200 / 768:.2f}%"


def test_listing(ask):
    def names(**values):
        return [row["slide_id"] for row in ask("/api/slides", **values).json["slides"]]

    assert names(q="LYMPH patient-3") == ["d.tiff"]
    assert names(where=["diagnosis=lymphoma", "age<60"]) == ["b.tiff", "d.tiff"]
    assert names(offset=1, limit=2) == ["a.tiff", "b.tiff"]
    assert ask("/api/slides", limit=1).json["total"] == 9
    assert ask("/api/archive").json["choices"]["diagnosis"]["lymphoma"] == 3
    assert ask("/api/slide", slide=MARKUP_SLIDE).json["width_px"] == 1100


def test_pictures_and_the_map(ask, archive, hits, folder):
    def picture(**values):
        return imagecodecs.jpeg8_decode(ask("/api/picture", slide="a.tiff", **values).content)

    assert alike(
        picture(box="100,50,300,200"), tifffile.imread(folder / "slides" / "a.tiff")[50:250, 100:400]
    )
    for px in 30, 200, 300, 2048:
        assert np.abs(picture(px=px).astype(int) - LABEL_RGB).sum(axis=2).min() > 100
    search = ask("/api/search", QUERY).json["search"]
    assert ask("/api/snapshot", search=search).status == 404
    rgba = imagecodecs.png_decode(ask("/api/map", search=search, slide="half.tiff").content)
    distances = distance_map(hits.query.matrix, archive.codes("half.tiff"))
    assert np.array_equal(rgba[..., 3] == 0, np.isnan(distances))
    own = imagecodecs.png_decode(ask("/api/map", search=search, slide="a.tiff").content)
    assert (own[:2, 1:3] == (252, 255, 164, 255)).all()


def test_nothing_but_the_archives_slides_is_served(ask, folder):
    for name in str(folder / "slides" / "a.tiff"), str(folder / "cases.csv"), "../a.tiff", "A.TIFF", "a", "":
        assert ask("/api/picture", slide=name).status == 404
        assert ask("/api/search", {"slide": name}).status == 404
    assert ask("/api/picture", slide="broken.tiff").status == 404
    for path in (
        "/static/../app.py",
        "/static/%2e%2e/app.py",
        "/leaflet/../__init__.py",
        f"/static/{__file__}",
    ):
        assert ask(path).status == 404


def test_a_removed_slide_is_gone_at_the_next_request(ask, archive):
    answer = ask("/api/search", QUERY).json
    other = ask("/api/search", QUERY | {"where": ["slide_id=b.tiff"]}).json
    name, search = answer["hits"][0]["slide_id"], answer["search"]
    requests = [
        ("/api/slide", {"slide": name}),
        ("/api/picture", {"slide": name}),
        ("/api/map", {"slide": name, "search": other["search"]}),
        ("/api/geojson", {"slide": name, "search": search}),
        ("/api/result", {"search": search}),
        ("/api/report", {"search": search}),
    ]
    assert [ask(path, **values).status for path, values in requests] == [200] * 6
    wsidask.open(archive.url).remove(name)
    assert [ask(path, **values).status for path, values in requests] == [404] * 6
    assert name not in [row["slide_id"] for row in ask("/api/slides").json["slides"]]
    assert name not in [hit["slide_id"] for hit in ask("/api/search", QUERY).json["hits"]]
    assert ask("/api/result", search=other["search"]).status == 200


def test_every_route_needs_the_token(ask, viewer):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    for path in ROUTES:
        for headers in {}, upgrade, {"Authorization": "Bearer é"}, {"Cookie": f"wsidask={viewer.token}"}:
            assert ask(path, headers=headers).status == 401
        assert ask(path, headers={}, token=viewer.token[:-1]).status == 401
        assert ask(path, headers={"Host": "slides.invalid"}, token=viewer.token).status == 403
    assert ask("/api/slides", headers={"Host": "localhost:1234"}, token=viewer.token).status == 200


def test_the_cookie_serves_only_the_viewers_own_page(ask, viewer):
    page = ask("/", headers={}, token=viewer.token)
    granted = page.headers["Set-Cookie"]
    cookie, base = {"Cookie": granted.partition(";")[0]}, re.search(r"Path=(/\w+)", granted)[1]
    assert all(flag in granted for flag in ("HttpOnly", "SameSite=strict"))
    assert viewer.token not in granted + page.content.decode()
    assert ask(f"{base}/api/search", QUERY, cookie | {"Origin": viewer.url}).status == 200
    assert ask(f"{base}/api/slides", headers={}).status == 401
    assert ask("/api/slides", headers=cookie).status == 401
    for foreign in {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}:
        assert ask(f"{base}/api/search", b"", cookie | foreign).status == 401


def test_oversized_bodies_are_refused_before_they_are_sent(ask, viewer):
    for path, header, status in [
        ("/api/search", {"Content-Length": str((1 << 20) + 1)}, 413),
        ("/api/search/image", {"Content-Length": str((64 << 20) + 1)}, 413),
        ("/api/upload", {"Content-Length": str((16 << 30) + 1)}, 413),
        ("/api/search/image", {"Transfer-Encoding": "chunked"}, 411),
    ]:
        assert ask(path, b"", header, token=viewer.token).status == status


def test_bad_input_gets_a_reason(ask):
    for body, reason in [
        (QUERY | {"k": 201}, "<= 200"),
        (QUERY | {"box": [0, 0, 0, 5]}, "box"),
        (QUERY | {"box": [5000, 0, 5, 5]}, "outside"),
        (QUERY | {"report": "x.html"}, "unknown field"),
        (QUERY | {"rerank": True}, "--rerank"),
        (QUERY | {"rerank": "any/model"}, "expected `bool`"),
        (QUERY | {"per": ["age"]}, "site=2"),
        (QUERY | {"concept": "none"}, "either"),
        (QUERY | {"distance": "cosine"}, "unknown distance"),
        (QUERY | {"where": ["colour=red"]}, "colour"),
        ({"slide": "a.tiff", "polygon": [[0, 0]] * 10_001}, "10000"),
        ({"slide": "a.tiff", "polygon": [[0, 0], [1, 1], [2, 2]]}, "area"),
        ({"slide": "half.tiff", "box": [800, 0, 200, 200]}, "no tissue"),
        ({"slide": "glass.tiff"}, "empty"),
        (b"[" * 100_000, "object"),
        (b'{"slide": "\xff"}', "utf-8"),
    ]:
        answer = ask("/api/search", body)
        assert (answer.status, reason in answer.json["error"].lower()) == (400, True), answer.json
    png = imagecodecs.png_encode(np.zeros((600, 600, 3), np.uint8))
    vast = png[:16] + (9000).to_bytes(4) * 2 + png[24:]
    for body, values, reason in [
        (png, {"mpp": "nan"}, "mpp"),
        (png, {"mpp": 100}, "4,096 tiles"),
        (vast, {"mpp": 0.1}, "64,000,000 pixels"),
        (png[:60], {"mpp": 1}, "damaged"),
        (b"text", {"mpp": 1}, "no known image format"),
    ]:
        answer = ask("/api/search/image", body, **values)
        assert (answer.status, reason in answer.json["error"].lower()) == (400, True), answer.json
    for values in {"px": 2049}, {"box": "0,0,nan,1"}, {"box": "0,0,1"}, {"level": "label"}:
        assert ask("/api/picture", slide="a.tiff", **values).status == 400


def test_many_requests_at_once_while_slides_are_evicted(archive, monkeypatch, request):
    monkeypatch.setattr("wsidask.views.viewer.service.OPEN_SLIDES", 1)
    ask = request.getfixturevalue("ask")
    names = ["a.tiff", "b.tiff", "c.tiff"]
    expected = [ask("/api/picture", slide=name).content for name in names]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda name: ask("/api/picture", slide=name).content, names * 8)) == expected * 8


def test_strengths_are_prepared_for_each_version_ahead_of_users(archive, monkeypatch):
    monkeypatch.setattr(warming, "QUIET_S", 0.01)
    monkeypatch.setattr(warming, "USUAL_SHAPES", [(1, 1)])
    searched, search = [], archive.search
    monkeypatch.setattr(archive, "search", lambda *a, **k: searched.append(search(*a, **k)))
    with closing(warming.Warmer(archive)):
        wait_until(lambda: len(searched) == 2)
        archive.remove("b.tiff")
        wait_until(lambda: len(searched) == 3)
    assert (searched[2].source, searched[2].query.matrix.shape) == (archive.source, (1, 1))


def test_a_busy_port_or_a_weak_token_is_an_error(archive):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="already in use"):
        serving(archive, port=busy.getsockname()[1]).__enter__()
    with pytest.raises(InputError, match="at least 16"):
        serving(archive, port=0, token="short").__enter__()


def test_the_command_serves_through_a_scheduler_and_prints_the_token_once(archive, hits, tmp_path):
    with running_cluster(tmp_path / "cluster", workers=1) as cluster:
        command = [*PYTHON, "wsidask", "serve", archive.url, "--port", "0", "--scheduler", cluster.address]
        command += ["--state", tmp_path / "state"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
            try:
                link = next(line.strip() for line in server.stdout if "token=" in line)
                url, _, token = link.partition("/?token=")
                assert url.startswith("http://127.0.0.1:")
                with urlopen(
                    Request(f"{url}/api/search?token={token}", json.dumps(QUERY).encode())
                ) as answer:
                    assert places(json.load(answer)["hits"]) == places(hits)
                server.send_signal(signal.SIGINT)
                assert token not in server.stdout.read()
                assert server.wait() == 0
            finally:
                server.kill()
