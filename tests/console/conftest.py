import pytest
from playwright.sync_api import expect

from tests.support.console import chromium
from tests.support.provider import CLIENT_SECRET, Provider
from tests.support.server import Server
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="session")
def with_issuer(tmp_path_factory):
    """A server whose public URL is at localhost, so that to a browser its issuer at 127.0.0.1 is another site."""
    with Provider(tmp_path_factory.mktemp("issuer")) as issuer:
        config = f"""[issuers.corp]
            url = "{issuer.url}"
            client_id = "console"
            client_secret = "{CLIENT_SECRET}"
            role_claim = "groups"
            roles = {{ ops = "admin" }}"""
        server = Server(tmp_path_factory.mktemp("oidc"), config=config)
        server.url = server.env["WAYBILL_PUBLIC_URL"] = f"http://localhost:{server.port}"
        with server:
            yield server


@pytest.fixture(scope="module")  # Playwright runs an event loop, which must not outlast a file of tests.
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, server):
    """Fails the test on a script error, a breach of the content security policy, or a request to another host."""
    faults = []
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert faults == []
