"""Signing in, with a key or at an OIDC issuer, and out."""

import hmac

from starlette.responses import RedirectResponse, Response

from foundation.api import Problem
from foundation.authentication import NotAuthenticated
from waybill.console.sessions import ConsoleSession, SignInAttempt
from waybill.console.visit import Visit


async def form(visit: Visit) -> Response:
    if not visit.site.api.authenticator.required:
        return visit.go()
    attempt = visit.site.cookies.read(visit.request, SignInAttempt) if visit.refusal else None
    wanted = _destination(visit) or (attempt.next if attempt else "")
    return visit.show("sign_in.html", issuers=list(visit.site.providers), next=wanted)


async def by_key(visit: Visit) -> Response:
    if not (key := visit.typed("key")):
        raise Problem(400, "Enter a key.")
    return await _begin(visit, ConsoleSession(credential=key), _destination(visit))


async def to_issuer(visit: Visit) -> Response:
    attempt = SignInAttempt(issuer=visit.asked("issuer")["issuer"], next=_destination(visit))
    if attempt.issuer not in visit.site.providers:
        raise Problem(404, "No issuer of that name is set up for signing in.")
    response = RedirectResponse(await visit.site.providers[attempt.issuer].authorization_url(attempt), 303)
    visit.site.cookies.write(visit.request, response, attempt)
    return response


async def from_issuer(visit: Visit) -> Response:
    attempt, answer = visit.site.cookies.read(visit.request, SignInAttempt), visit.asked("state", "code", "error")
    provider = visit.site.providers.get(attempt.issuer) if attempt else None
    if not (attempt and provider and (answer["error"] or _same(answer["state"], attempt.state))):
        again = "Try again." if attempt else "Sign in again, and then open the page that you wanted once more."
        raise Problem(400, f"This sign-in took too long, or did not begin at {visit.site.base_url}. {again}")
    if answer["error"] or not answer["code"]:
        raise Problem(403, f"The issuer did not sign you in ({answer['error'][:40] or 'it gave no code'}).")
    session = ConsoleSession(credential=await provider.redeem(attempt, answer["code"]), is_id_token=True)
    response = await _begin(visit, session, attempt.next)
    visit.site.cookies.clear(visit.request, response, SignInAttempt)
    return response


async def sign_out(visit: Visit) -> Response:
    visit.site.api.audit.record(visit.caller, "console.sign_out", "")
    response = visit.go("/sign-in")
    visit.site.cookies.clear(visit.request, response, ConsoleSession)
    return response


async def _begin(visit: Visit, session: ConsoleSession, destination: str) -> Response:
    api, headers = visit.site.api, {"authorization": f"Bearer {session.credential}"}
    try:
        caller = await api.authenticator.authenticate(headers, id_token=session.is_id_token)
    except NotAuthenticated as refused:
        raise Problem(refused.status, refused.message, headers={"WWW-Authenticate": refused.challenge}) from None
    api.audit.record(caller, "console.sign_in", "")
    response = visit.go(destination)
    visit.site.cookies.write(visit.request, response, session)
    return response


def _destination(visit: Visit) -> str:
    """The page that was wanted. It is put after the console's own path, so it cannot lead to another site."""
    wanted = visit.typed("next") or visit.asked("next")["next"]
    is_inside = wanted.startswith("/") and ".." not in wanted.lower().replace("%2e", ".").partition("?")[0]
    return wanted if is_inside and wanted.isprintable() and len(wanted) <= 8000 else ""


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())
