"""The viewer behind the nginx of deploy/nginx."""

import json

import pytest

from tests.views.client import QUERY, asker
from tests.views.nginx import NGINX, SECRET, department, signed_in
from wsidask.errors import InputError

needs_nginx = pytest.mark.skipif(not NGINX, reason="nginx is not installed")


@pytest.fixture
def viewer(archive, tmp_path):
    with department(archive, ["first", "zweiter-ärzt"], state=tmp_path / "state") as viewer:
        yield viewer


def logged(tmp_path):
    lines = (tmp_path / "state" / "audit.jsonl").read_text("utf-8").splitlines()
    return [(line["user"], line["action"], line["slide"]) for line in map(json.loads, lines)]


@needs_nginx
def test_only_the_proxy_can_name_a_user(viewer):
    ask, direct = asker(viewer, signed_in("first")), asker(viewer)
    assert b'<base href="/slides/">' in ask("/").content
    assert (
        ask("/api/archive", headers=signed_in("first") | {"X-Forwarded-User": "other"}).json["user"]
        == "first"
    )
    assert ask("/api/archive", headers={"X-Forwarded-User": "first"}).status == 401
    for path in "/", "/slides/", "/api/archive", "/slides/api/archive":
        for secret in "", SECRET[:-1]:
            assert (
                direct(path, headers={"X-Forwarded-User": "first", "X-Wsidask-Proxy-Secret": secret}).status
                == 401
            )
        assert direct(path, headers={"X-Wsidask-Proxy-Secret": SECRET}).status == 401
        assert direct(path, token="").status == 401
        assert (
            direct(path, headers={"X-Forwarded-User": "first", "X-Wsidask-Proxy-Secret": SECRET}).status
            == 200
        )


@needs_nginx
def test_another_site_may_link_to_the_page_but_ask_nothing(viewer):
    ask = asker(viewer, signed_in("first"))
    for foreign in {"Origin": "https://elsewhere.invalid"}, {"Sec-Fetch-Site": "cross-site"}:
        headers = signed_in("first") | foreign
        assert ask("/", headers=headers).status == 200
        assert ask("/api/review/create", {"name": "x"}, headers).status == 403
        assert ask("/api/picture", headers=headers, slide="a.tiff").status == 403


@needs_nginx
def test_the_audit_log_says_who_saw_which_slide(viewer, folder, tmp_path):
    first, second = (asker(viewer, signed_in(user)) for user in ("first", "zweiter-ärzt"))
    for box in "0,0,9,9", "9,9,9,9":
        first("/api/picture", slide="b.tiff", box=box)
    second("/api/slide", slide="c.tiff")
    second("/api/slide", slide="none.tiff")
    assert logged(tmp_path) == [("first", "picture", "b.tiff"), ("zweiter-ärzt", "open", "c.tiff")]
    answer = first("/api/search", QUERY).json
    second("/api/report", search=answer["search"])
    for user, action in ("first", "search"), ("zweiter-ärzt", "report"):
        assert {line[2] for line in logged(tmp_path) if line[:2] == (user, action)} == set(answer["mpp"])

    (tmp_path / "state" / "audit.jsonl").unlink()
    (tmp_path / "state" / "audit.jsonl").mkdir()
    refused = first("/api/picture", slide="d.tiff")
    assert (refused.status, "audit log" in refused.json["error"]) == (503, True)


@needs_nginx
def test_uploads_and_reviews_belong_to_their_makers(viewer, folder):
    first, second = (asker(viewer, signed_in(user)) for user in ("first", "zweiter-ärzt"))
    large = (folder / "slides" / "b.tiff").read_bytes() + bytes(3 << 20)
    slide = first("/api/upload", large, name="case.tiff").json["slide_id"]
    assert [ask("/api/outside").json["total"] for ask in (first, second)] == [1, 0]
    assert second("/api/picture", slide=slide).status == 200
    review = first("/api/review/create", {"name": "Board"}).json["id"]
    for path, body in ("/api/upload/delete", {"slide": slide}), ("/api/review/delete", {"review": review}):
        assert [ask(path, body).status for ask in (second, first)] == [400, 200]


def test_a_proxy_needs_a_secret_and_a_plain_address(serve, monkeypatch):
    monkeypatch.delenv("WSIDASK_PROXY_SECRET", raising=False)
    for options, reason in [
        ({"public_url": "https://example.org/slides"}, "WSIDASK_PROXY_SECRET"),
        ({"public_url": "/slides", "proxy_secret": SECRET}, "--public-url"),
        ({"public_url": "https://example.org", "proxy_secret": SECRET, "token": SECRET}, "no token"),
    ]:
        with pytest.raises(InputError, match=reason):
            serve(**options).__enter__()
