import re

import pytest

from eltmaestro_provider.designer import app, guard
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.secrets import SECRETS

SITE = "http://127.0.0.1:8765"


@pytest.fixture
def client(duck, designer_in, monkeypatch):
    for name in ("designer.js", "designer.css", "other.js"):
        monkeypatch.setattr(app, "BUNDLE", duck.write(f"bundle/{name}", f"/* {name} */").parent)
    return designer_in(duck.folder)


@pytest.fixture
def token(client):
    return client.headers["Authorization"].removeprefix("Bearer ")


def test_every_route_needs_the_token_in_its_own_place(client, token):
    routes = [route.path for route in client.app.routes if route.path.startswith("/api/")]
    assert "/api/jobs/save" in routes
    for path in ("/", "/designer.js", "/designer.css", "/docs"):
        for query in ("", "?token=", f"?token={token[:-1]}", "?token=%E9%C3%A9"):
            response = client.get(SITE + path + query)
            assert response.status_code == 403
            assert "Open the address that eltmaestro design printed" in response.text
    for path in routes:
        for given in (b"", b"Bearer ", token.encode(), b"Bearer \xe9"):
            headers = {"Authorization": given, "Cookie": f"token={token}"}
            response = client.post(f"{SITE}{path}?token={token}", json={}, headers=headers)
            assert response.status_code == 403
            assert "Open the address" in response.json()["message"]


def test_only_the_loopback_names_and_the_pages_own_origin_pass(client):
    def status(host, origin=None):
        return client.post("jobs/list", headers={"Host": host} | ({"Origin": origin} if origin else {})).status_code

    for host in ("127.0.0.1:8765", "localhost:9000", "LOCALHOST"):
        assert status(host) == status(host, f"http://{host}") == 200
    for host in ("", "site.example", "localhost.example:8765", "127.0.0.1.example", "localhost:1@site.example"):
        assert status(host) == status(host, f"http://{host}") == 403
    for origin in ("null", "http://site.example", "http://127.0.0.1:8766", "http://localhost:8765", "http://127.0.0.1"):
        assert status("127.0.0.1:8765", origin) == 403


def test_the_page_loads_only_the_bundle_and_has_a_new_nonce_each_time(client, token):
    page, again = (client.get(f"{SITE}/?token={token}") for _ in range(2))
    nonce = re.search(r'<meta name="csp-nonce" content="([\w-]{20,})">', page.text)[1]
    assert f"style-src 'self' 'nonce-{nonce}';" in page.headers["Content-Security-Policy"]
    assert nonce not in again.text
    assert '<div id="root">' in page.text
    loaded = [client.get(SITE + path) for path in re.findall(r'(?:src|href)="(?!data:)(.*?)"', page.text)]
    assert [(each.text, each.headers["Content-Type"].partition(";")[0]) for each in loaded] == [
        ("/* designer.css */", "text/css"),
        ("/* designer.js */", "text/javascript"),
    ]
    for path in ("other.js", "..%2Fbundle%2Fother.js", "docs", "openapi.json"):
        assert client.get(f"{SITE}/{path}?token={token}").status_code == 404


def test_every_kind_of_failure_gives_a_masked_message_under_the_same_headers(client):
    SECRETS.add("hunter2-hunter2")

    @client.app.post("/api/fails/{how}")
    def fail(how: str):
        raise (EltError if how == "refused" else KeyError)("no hunter2-hunter2 \ud800")

    answers = [
        (409, client.post("fails/refused")),
        (500, client.post("fails/crashed")),
        (422, client.post("jobs/open", json={"path": ["hunter2-hunter2"]})),
        (422, client.post("jobs/open", content="{", headers={"Content-Type": "application/json"})),
        (404, client.post("no/such")),
        (405, client.options("jobs/list", headers={"Access-Control-Request-Method": "POST"})),
        (403, client.post("jobs/list", headers={"Origin": "http://site.example"})),
        (413, client.post("jobs/list", headers={"Content-Length": str(guard.MAX_BODY_BYTES + 1)})),
        (411, client.post("jobs/list", content=iter([b"{}"]))),
    ]
    for status, response in answers:
        assert response.status_code == status
        assert list(response.json()) == ["message"]
        assert "hunter2" not in response.text
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert "frame-ancestors 'none'" in policy
        fixed = [response.headers[name] for name in ("Cache-Control", "Referrer-Policy", "X-Content-Type-Options")]
        assert fixed == ["no-store", "no-referrer", "nosniff"]
        assert not [name for name in response.headers if name.startswith(("access-control", "set-cookie"))]
