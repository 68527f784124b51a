"""Serves pages: reads the session, checks forms, renders errors and sets the security headers."""

import contextlib
import hmac
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Literal, TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from foundation.api import Problem
from foundation.authentication import NotAuthenticated
from foundation.database import StoreUnavailable
from foundation.fair_share import Claim
from waybill.console import waiting
from waybill.console.forms import is_from_elsewhere, read_form
from waybill.console.sessions import ConsoleSession
from waybill.console.visit import Site, Visit

Handler: TypeAlias = Callable[[Visit], Awaitable[Response]]

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class ConsolePage:
    method: Literal["GET", "POST"]
    path: str
    """Below /console."""
    handler: Handler
    again: Handler | None = None
    """The page to show, with the reason and what was typed, if the handler refuses."""
    public: bool = False
    has_frame: bool = True
    """False for a download or a stream."""


def serve(site: Site, pages: Iterable[ConsolePage]) -> list[BaseRoute]:
    paths: dict[str, dict[str, ConsolePage]] = defaultdict(dict)
    for page in pages:
        paths[f"/console{page.path}"][page.method] = page
    return [Route(path, partial(_serve, site, each), methods=list(each), name=path) for path, each in paths.items()]


async def _serve(site: Site, methods: Mapping[str, ConsolePage], request: Request) -> Response:
    page, visit = methods["GET" if request.method == "HEAD" else request.method], Visit(site, request)
    try:
        response = await _answer(page, visit)
    except Problem as problem:
        response = _explain(visit, problem)
    except StoreUnavailable as outage:
        response = _explain(visit, Problem(503, str(outage)))
    finally:
        await visit.form.close()
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _answer(page: ConsolePage, visit: Visit) -> Response:
    if not page.public:
        await _identify(visit)
        if visit.signed_in is None:
            return _to_sign_in(page, visit)
        visit.site.api.count(visit.caller)
    elif page.method == "POST":  # By address, so that one flood does not keep everybody from signing in.
        visit.site.api.count_anonymous(f"console {visit.request.client.host if visit.request.client else ''}")
    if not all(len(value) <= 512 and value.isprintable() for value in visit.request.path_params.values()):
        raise Problem(404, "Nothing has that name.")
    with visit.site.api.room(None if page.public else visit.caller) as room:
        if page.method == "POST" and is_from_elsewhere(visit.request.headers, visit.site.base_url):
            raise Problem(403, "This form was sent from another site, so nothing was done.")
        return await _handle(page, visit, room)


async def _handle(page: ConsolePage, visit: Visit, room: Claim) -> Response:
    try:
        if page.method == "POST":
            await _take_form(page, visit, room)
        elif page.has_frame:
            await _count_inbox(visit)
        return await page.handler(visit)
    except Problem as problem:
        visit.refusal = problem
        await _count_inbox(visit)
        if page.again:
            with contextlib.suppress(Problem):
                return await page.again(visit)
        raise


async def _count_inbox(visit: Visit) -> None:
    if visit.signed_in and not visit.is_poll:
        visit.waiting = await waiting.count(visit)


async def _identify(visit: Visit) -> None:
    site, authenticator = visit.site, visit.site.api.authenticator
    if not authenticator.required:
        visit.signed_in, visit.form_token = await authenticator.authenticate({}), site.open_form_token
    elif session := site.cookies.read(visit.request, ConsoleSession):
        with contextlib.suppress(NotAuthenticated):
            headers = {"authorization": f"Bearer {session.credential}"}
            visit.signed_in = await authenticator.authenticate(headers, id_token=session.is_id_token)
            visit.form_token = session.form_token


def _to_sign_in(page: ConsolePage, visit: Visit) -> Response:
    path, query = page.path.format_map(visit.request.path_params), visit.request.scope["query_string"].decode("latin-1")
    if page.method == "GET":
        response = visit.go("/sign-in", next=f"{path}?{query}" if query else path)
    else:
        response = visit.go("/sign-in", next="" if path == "/sign-out" else visit.way_back())
    visit.site.cookies.clear(visit.request, response, ConsoleSession)
    return response


async def _take_form(page: ConsolePage, visit: Visit, room: Claim) -> None:
    visit.form = await read_form(visit.request, visit.site.api, room)
    if not page.public and not hmac.compare_digest(visit.typed("token").encode(), visit.form_token.encode()):
        raise Problem(403, "This form was from an earlier session, so nothing was done. Check it, and send it again.")


def _explain(visit: Visit, problem: Problem) -> Response:
    visit.refusal = problem
    return visit.show("error.html", title=HTTPStatus(problem.status).phrase.capitalize())
