import pytest

from tests.support.provider import CLIENT_SECRET, Provider
from tests.support.server import Server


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
