"""The manual's recipes for real issuers, with tokens in each vendor's documented shape, over a private CA."""

import base64
import re
import ssl
import time
import tomllib
from urllib.parse import urlsplit

import pytest
import trustme
from joserfc import jwt
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from foundation.access.claims import TokenRefused, read_claims
from foundation.access.issuer_settings import IssuerSettings
from foundation.authentication import NotAuthenticated
from foundation.callers import ADMIN
from tests.support.loopback import Served
from tests.support.programs import ROOT
from tests.support.provider import new_key
from tests.support.trust import api_of, bearer, trust_on
from waybill.console.oidc import OidcProvider
from waybill.console.sessions import SignInAttempt

GATEWAY = "https://agents.example.com"
RECIPES = {
    name: settings
    for block in re.findall(r"```toml\n(\[issuers.*?)```", (ROOT / "docs/reference/issuers.md").read_text(), re.DOTALL)
    for name, settings in tomllib.loads(block)["issuers"].items()
}
ENTRA = {"aud": "API_CLIENT_ID", "sub": "pairwise", "oid": "object-1", "ver": "2.0"}
OKTA = {"aud": "api://default", "sub": "al@example.com", "uid": "00u1", "caller": "00u1", "scp": ["openid", "agents"]}
AUTH0 = {"aud": [GATEWAY, "https://TENANT.auth0.com/userinfo"], "sub": "auth0|1", "scope": "openid"}
KEYCLOAK = {"aud": [GATEWAY, "account"], "sub": "f-1", "preferred_username": "al", "typ": "Bearer"}
COGNITO = {"client_id": "APP_CLIENT_ID", "token_use": "access", "sub": "c-1", "username": "al"}
GITHUB = {"aud": GATEWAY, "sub": "repo:acme/app:ref:refs/heads/main", "repository": "acme/app"}
GITHUB |= {"repository_owner_id": "OWNER_ID", "ref": "refs/heads/main"}

# A recipe, a token's claims, and either the caller's label and role or the claim that its refusal names.
TOKENS = [
    ("entra", ENTRA | {"scp": "access", "name": "Al Ng", "roles": ["Waybill.Admin"]}, "Al Ng (entra): admin"),
    ("entra", ENTRA | {"oid": "app-1", "roles": ["Waybill.Caller"]}, "app-1 (entra): caller"),
    ("entra", ENTRA, "`roles`"),
    ("entra", ENTRA | {"iss": "https://sts.windows.net/TENANT_ID/"}, "`iss`"),
    ("entra", ENTRA | {"aud": "another-api"}, "`aud`"),
    ("okta", OKTA | {"groups": ["Everyone", "Platform Team"]}, "00u1 (okta): admin"),
    ("okta", OKTA | {"scp": ["openid"]}, "`scp`"),
    ("okta", OKTA | {"caller": None}, "`caller`"),
    ("auth0", AUTH0 | {f"{GATEWAY}/roles": ["staff"]}, "auth0|1 (auth0): caller"),
    ("auth0", AUTH0 | {f"{GATEWAY}/roles": []}, f"`{GATEWAY}/roles`"),
    ("keycloak", KEYCLOAK | {"realm_access": {"roles": ["offline_access", "platform"]}}, "al (keycloak): admin"),
    ("keycloak", KEYCLOAK | {"aud": "account"}, "`aud`"),
    ("cognito", COGNITO | {"cognito:groups": ["staff"]}, "al (cognito): caller"),
    ("cognito", COGNITO | {"client_id": "another-client"}, "`client_id`"),
    ("cognito", {"aud": "APP_CLIENT_ID", "token_use": "id", "sub": "c-1", "cognito:groups": ["staff"]}, "`client_id`"),
    ("github", GITHUB, "acme/app (github): caller"),
    ("github", GITHUB | {"repository_owner_id": "666"}, "`repository_owner_id`"),
    ("github", GITHUB | {"ref": "refs/pull/1/merge"}, "`ref`"),
    ("github", GITHUB | {"exp": 1}, "`exp`"),
    ("github", GITHUB | {"exp": None}, "`exp`"),
    ("github", GITHUB | {"nbf": 2**33}, "`nbf`"),
    ("github", GITHUB | {"iat": 2**33}, "`iat`"),
]


class StandIn(Served):
    """Serves each recipe's issuer under its name, with the path of the real one."""

    def __init__(self, folder):
        authority, self.key, self.id_token = trustme.CA(), new_key(), ""
        self.certificate = authority.issue_cert("127.0.0.1")
        self.certificate.private_key_and_cert_chain_pem.write_to_path(folder / "issuer.pem")
        self.ca = authority.cert_pem.bytes().decode()
        routes = [
            Route("/keys", lambda _: JSONResponse(KeySet([self.key]).as_dict(private=False))),
            Route("/token", lambda _: JSONResponse({"access_token": "a", "id_token": self.id_token}), methods=["POST"]),
            Route("/{name}{rest:path}/.well-known/openid-configuration", self._discovery),
        ]
        super().__init__(Starlette(routes=routes), lifespan="off", ssl_certfile=folder / "issuer.pem")

    def issuer(self, name):
        return f"{self.url}/{name}{urlsplit(RECIPES[name]['url']).path}"

    def settings(self, name, **changes):
        return RECIPES[name] | {"url": self.issuer(name), "ca": self.ca} | changes

    def token(self, name, claims, **header):
        claims = {"iss": self.issuer(name), "exp": time.time() + 600} | claims
        given = {claim: value for claim, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256", "kid": self.key.kid, **header}, given, self.key, registry=JWSRegistry())

    def _discovery(self, request):
        paths = {"jwks_uri": "keys", "token_endpoint": "token", "authorization_endpoint": "authorize"}
        urls = {name: f"{self.url}/{path}" for name, path in paths.items()}
        return JSONResponse({"issuer": self.issuer(request.path_params["name"]), **urls})


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    with StandIn(tmp_path_factory.mktemp("issuer")) as started:
        yield started


async def outcome(trust, token, **options):
    try:
        caller = await trust.authenticator.authenticate(bearer(token), **options)
    except NotAuthenticated as refused:
        return refused.message
    return f"{caller.label}: {caller.role}"


async def test_each_recipe_admits_its_own_tokens_and_a_refusal_names_the_claim(sqlite, tmp_path, stand_in):
    assert {name for name, _, _ in TOKENS} == RECIPES.keys() - {"corp"}
    async with trust_on(sqlite, tmp_path, issuers={name: stand_in.settings(name) for name in RECIPES}) as trust:
        got = [(expected, await outcome(trust, stand_in.token(name, claims))) for name, claims, expected in TOKENS]
        got.append(("`kid`", await outcome(trust, stand_in.token("github", GITHUB, kid="unknown"))))
    assert [(expected, said) for expected, said in got if expected not in said] == []
    assert not any("OWNER_ID" in said or "666" in said for _, said in got)


async def test_a_private_ca_is_trusted_for_its_own_issuer_alone(sqlite, tmp_path, stand_in):
    issuers = {"github": stand_in.settings("github"), "keycloak": stand_in.settings("keycloak", ca=None)}
    async with trust_on(sqlite, tmp_path, issuers=issuers) as trust:
        assert await outcome(trust, stand_in.token("github", GITHUB)) == "acme/app (github): caller"
        assert "cannot get the issuer's keys" in await outcome(trust, stand_in.token("keycloak", KEYCLOAK))


async def test_a_header_may_hold_a_certificate_chain_in_the_api_and_the_console(sqlite, tmp_path, stand_in):
    pems = (stand_in.certificate.cert_chain_pems[0].bytes().decode(), stand_in.ca)
    chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(pem)).decode() for pem in pems] * 2
    settings, attempt = stand_in.settings("keycloak"), SignInAttempt(issuer="keycloak", next="")
    claims = KEYCLOAK | {"aud": "waybill-console", "nonce": attempt.nonce, "realm_access": {"roles": ["platform"]}}
    stand_in.id_token = stand_in.token("keycloak", claims, x5c=chain)
    async with trust_on(sqlite, tmp_path, issuers={"keycloak": settings}) as trust:
        assert await outcome(trust, stand_in.token("keycloak", KEYCLOAK, x5c=chain)) == "al (keycloak): caller"
        discovery = trust.authenticator.discovery_urls["keycloak"]
        console = OidcProvider(IssuerSettings(**settings), discovery, trust.outbound, f"{GATEWAY}/callback")
        assert await outcome(trust, await console.redeem(attempt, "code"), id_token=True) == "al (keycloak): admin"


async def test_an_id_token_without_roles_is_explained_once_in_the_log(sqlite, tmp_path, stand_in, caplog):
    async with trust_on(sqlite, tmp_path, issuers={"keycloak": stand_in.settings("keycloak")}) as trust:
        for subject in ("a", "b"):
            token = stand_in.token("keycloak", {"aud": "waybill-console", "sub": subject})
            assert await outcome(trust, token, id_token=True) == f"{subject} (keycloak): caller"
    assert caplog.text.count("has no `realm_access.roles` claim") == 1


async def test_hosts_are_told_the_issuer_as_discovered_and_the_scopes_to_ask_for(sqlite, tmp_path, stand_in):
    exact = [stand_in.issuer("auth0"), stand_in.issuer("entra")]
    issuers = {
        "auth0": stand_in.settings("auth0", url=exact[0].removesuffix("/")),
        "entra": stand_in.settings("entra", url=f"{exact[1]}/", scopes=["access"]),
    }
    async with trust_on(sqlite, tmp_path, issuers=issuers) as trust, api_of(trust) as api:
        metadata = (await api.get("/.well-known/oauth-protected-resource/mcp")).json()
        person = ENTRA | {"roles": ["Waybill.Caller"], "scp": "access"}
        allowed, refused = [
            await api.get("/api/v1/me", headers=bearer(stand_in.token("entra", claims)))
            for claims in (person, person | {"scp": None})
        ]
    assert (metadata["authorization_servers"], exact[0][-1]) == (exact, "/")
    assert metadata["scopes_supported"] == ["api://API_CLIENT_ID/access"]
    assert (allowed.status_code, refused.status_code) == (200, 403)
    assert 'scope="api://API_CLIENT_ID/access"' in refused.headers["www-authenticate"]


async def test_a_keys_alice_is_told_from_an_issuers_and_a_name_outlasts_a_token_without_one(
    database, tmp_path, stand_in
):
    async with trust_on(database, tmp_path, issuers={"corp": stand_in.settings("keycloak")}) as trust:
        _, key = await trust.keys.create(ADMIN, "alice")
        named = {"aud": GATEWAY, "sub": "f-1"}
        tokens = [stand_in.token("keycloak", claims) for claims in (named | {"name": " alice\n(ops)"}, named)]
        async with api_of(trust) as api:
            seen = [(await api.get("/api/v1/me", headers=bearer(each))).json() for each in (key, *tokens)]
            label = "alice (ops) (corp)"
            assert [(me["name"], me["label"]) for me in seen] == [("alice", "alice"), ("f-1", label), ("f-1", label)]
            await api.get("/api/v1/keys", headers=bearer(tokens[1]))
            await database.write(lambda _: None)
            entries = (await api.get("/api/v1/audit", params={"caller": label})).json()["entries"]
            assert [(entry["caller"], entry["callerLabel"]) for entry in entries] == [("f-1", label)]
            listed = (await api.get("/api/v1/callers", params={"name": "alice"})).json()["callers"]
            assert [caller["id"] for caller in listed] == [seen[0]["id"]]


def subject(claims, **settings):
    return read_claims(IssuerSettings(url="https://id.example", **settings), {"sub": "a", **claims})


@pytest.mark.parametrize(
    ("wanted", "held", "admitted"),
    [
        (123, "123", True),
        ("123", 123, True),
        (True, "true", True),
        (1, True, False),
        (["a", "b"], ["c", "b"], True),
        ("repo:acme/*", "repo:acme/app:ref:main", True),
        ("repo:acme/*", "repo:acme-two/app", False),
        ("acme", "acme\n", False),
        ("acme", "not acme", False),
        ("acme", "*", False),
        ("a[bc]?", "abx", False),
        ("a[bc]?", "a[bc]?", True),
        ("*", {"an": "object"}, False),
        ("*", [], False),
        ("*", None, False),
    ],
)
def test_a_required_claim_must_have_one_of_its_values(wanted, held, admitted):
    if admitted:
        assert subject({"org": {"id": held}}, require_claims={"org.id": wanted}).name == "a"
    else:
        with pytest.raises(TokenRefused, match=r"`org\.id`"):
            subject({"org": {"id": held}}, require_claims={"org.id": wanted})


@pytest.mark.parametrize("verified", [{}, {"email_verified": False}, {"email_verified": "false"}])
def test_an_email_counts_only_if_it_is_verified(verified):
    claims = {"email": "boss@example.com", **verified}
    for settings in ({"caller_claim": "email"}, {"require_claims": {"email": "*@example.com"}}):
        with pytest.raises(TokenRefused, match="`email_verified`"):
            subject(claims, **settings)
        assert subject(claims | {"email_verified": True}, **settings).display_name == "boss@example.com"
    by_email = {"role_claim": "email", "roles": {"boss@example.com": "admin"}}
    assert (subject(claims, **by_email).rights.role, subject(claims).display_name) == ("caller", "")
    assert subject(claims | {"email_verified": "true"}, **by_email).rights.role == "admin"


async def test_a_shared_issuer_that_nothing_narrows_is_warned_of(sqlite, tmp_path, caplog):
    issuers = {"narrow": RECIPES["github"], "open": {"url": RECIPES["github"]["url"]}}
    async with trust_on(sqlite, tmp_path, issuers=issuers):
        assert re.findall(r"issuers\.(\w+)\.require_claims", caplog.text) == ["open"]


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"ca": "corp-ca.pem"}, "PEM"),
        ({"ca": ""}, "at least 1"),
        ({"require_claims": {"org": []}}, "at least one"),
        ({"require_claims": {"org": {"id": 1}}}, "in quotes"),
    ],
)
def test_a_setting_that_cannot_work_says_why(settings, why):
    with pytest.raises(ValidationError, match=why):
        IssuerSettings(url="https://id.example", **settings)
