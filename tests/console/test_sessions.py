"""Who gets in, for how long, and from where."""

import uuid
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from tests.support.console import Visitor
from waybill.console.routes import PAGES

PRIVATE = [page for page in PAGES if not page.public]


def path_of(page):
    return page.path.format(name="nobody", task_id="nothing", place="m0-0", extension="json")


@pytest.mark.parametrize("page", PRIVATE, ids=lambda page: f"{page.method} {page.path}")
def test_a_page_needs_a_session(server, page):
    visitor = Visitor(server.url)
    response = visitor.request(page.method, path_of(page), headers={"Cookie": "waybill_session_0=made-up"})
    assert (response.status_code, urlsplit(response.headers["location"]).path) == (303, "/console/sign-in")


def test_a_form_needs_its_own_sessions_token_and_site(server):
    visitor, other = Visitor(server.url, server.admin_key), Visitor(server.url, server.admin_key)
    for path in [path_of(page) for page in PRIVATE if page.method == "POST"]:
        for token in ("", "é", other.token):
            assert visitor.post(path, data={"token": token}).status_code == 403
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        for path in ("/sign-in", "/sign-out"):
            form = {"token": visitor.token, "key": server.admin_key}
            assert visitor.post(path, data=form, headers=headers).status_code == 403
    assert visitor.submit("/sign-out").status_code == 303
    assert visitor.get("/tasks").status_code == 303


def test_the_cookie_hides_the_key_and_opens_only_the_console(server):
    visitor = Visitor(server.url)
    assert visitor.post("/sign-in", data={"key": "wrong"}).status_code == 401
    cookie = visitor.post("/sign-in", data={"key": f" {server.admin_key}\r\n"}).headers["set-cookie"]
    assert server.admin_key not in cookie
    assert {"HttpOnly", "SameSite=lax", "Path=/console"} <= set(cookie.split("; "))
    assert server.http.get("/api/v1/me", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401
    policy = visitor.get("/tasks").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("wanted", "reached"), [("/tasks?state=failed", "/tasks?state=failed"), ("http://x", ""), ("/%2E./..//x", "")]
)
def test_signing_in_leads_back_only_into_the_console(server, wanted, reached):
    response = Visitor(server.url).post("/sign-in", data={"key": server.admin_key, "next": wanted})
    assert response.headers["location"] == f"/console{reached}"


def test_a_session_and_its_stream_end_with_the_key(server, sdk_agent):
    made = server.api("POST", "/keys", {"caller": str(uuid.uuid4())})
    asking = server.send(server.register(sdk_agent), "ask", key=made["key"])
    visitor = Visitor(server.url, made["key"])
    with visitor.stream("GET", f"/tasks/{asking['id']}/events?after=1") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "id: 2"
        server.api("DELETE", f"/keys/{made['id']}")
        list(lines)
    assert visitor.get("/tasks").status_code == 303


def test_a_session_works_on_another_node(start_server, postgres_url):
    one, other = start_server(database=postgres_url), start_server(database=postgres_url)
    visitor = Visitor(one.url, one.admin_key)
    made = visitor.post(f"{other.url}/console/keys", data={"token": visitor.token, "caller": "from-afar"})
    assert "Copy the key for from-afar" in made.text


def test_without_auth_it_is_open_under_a_prefix_and_still_checks_forms(start_server):
    server = start_server(args=["--no-auth"], config='public_url = "https://localhost/team/gateway"')
    for base in (server.url, f"{server.url}/team/gateway"):  # A proxy may strip the prefix or not.
        visitor = Visitor(base)
        page = visitor.get("/keys").text
        links = [piece.partition('"')[0] for piece in page.replace("action=", "href=").split('href="')[1:]]
        assert {link.partition("/console")[0] for link in links} == {"/team/gateway", "#main"}
        token = page.partition('name="token" value="')[2].partition('"')[0]
        assert visitor.post("/keys", data={"caller": "a"}).status_code == 403
        assert visitor.post("/keys", data={"caller": "a", "token": token}).status_code == 200


def at_the_issuer(visitor, nonce="", **answer):
    """The address that the issuer sends the browser back to."""
    address = visitor.get("/sign-in/oidc?issuer=corp&next=/keys").headers["location"]
    assert parse_qs(urlsplit(address).query)["code_challenge_method"] == ["S256"]
    address = httpx2.URL(address).copy_set_param("nonce", nonce) if nonce else address
    answered = httpx2.post(address, data=answer, trust_env=False)
    assert answered.is_redirect, answered.text
    return answered.headers["location"]


@pytest.mark.parametrize(("group", "keys_page"), [("ops", 200), ("sales", 403)])
def test_an_issuer_signs_people_in_with_the_role_of_their_claims(with_issuer, group, keys_page):
    groups = [group, *(f"team-{number:04}-with-a-long-name" for number in range(150))]  # Too many for one cookie.
    visitor = Visitor(with_issuer.url)
    assert "Continue with corp" in visitor.get("/sign-in").text
    back = visitor.get(at_the_issuer(visitor, sub=f"in-{group}", groups=groups))
    assert back.headers.get("location") == "/console/keys", back.text
    assert max(map(len, back.headers.get_list("set-cookie"))) < 4096
    assert visitor.get("/keys").status_code == keys_page
    assert f"<b>in-{group} (corp)</b>" in visitor.get("/tasks").text


def test_an_issuers_answer_counts_only_for_the_attempt_that_asked(with_issuer):
    visitor, other = Visitor(with_issuer.url), Visitor(with_issuer.url)
    theirs = at_the_issuer(other, sub="operator")
    assert visitor.get(theirs).status_code == 400
    own = parse_qs(urlsplit(at_the_issuer(visitor, sub="visitor")).query)
    assert visitor.get(theirs).status_code == 400
    swapped = {"state": own["state"], "code": parse_qs(urlsplit(theirs).query)["code"]}
    assert "issuer refused" in visitor.get("/sign-in/callback", params=swapped).text
    assert "issuer refused" in visitor.get("/sign-in/callback", params=own | {"code": "made-up"}).text
    assert "belongs to another sign-in" in visitor.get(at_the_issuer(visitor, nonce="other", sub="operator")).text
    assert "access_denied" in visitor.get(at_the_issuer(visitor, deny="yes")).text
    assert visitor.get("/tasks").status_code == 303
