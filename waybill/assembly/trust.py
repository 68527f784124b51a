"""Builds what the other parts rely on: the vault, authentication, the audit log and the outbound HTTP client."""

import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import SecretStr
from starlette.middleware import Middleware

from a2a_wire.client import max_snapshot_bytes
from a2a_wire.documents import TooDeep, TooManyValues, parse, weigh
from a2a_wire.server import RequestLimits
from a2a_wire.server.body import too_deep, too_many_values
from a2a_wire.server.disconnects import while_connected
from foundation.access.endpoints import audit_endpoints, caller_endpoints, key_endpoints, metadata_endpoints
from foundation.access.erasure import Erasure
from foundation.access.issuers import Issuer
from foundation.access.key_files import read_or_make
from foundation.access.keys import Keys
from foundation.access.local_only import local_only
from foundation.access.revocation import Revocations
from foundation.access.revoker import KeyRevoker
from foundation.access.tokens import Tokens
from foundation.api import Endpoint, Problem
from foundation.api_routes import Api
from foundation.audit import Audit
from foundation.authentication import Authenticator
from foundation.background import Background
from foundation.caller_store import BUILT_IN, ensure_caller
from foundation.callers import ADMIN
from foundation.database import Database
from foundation.encryption import ContentEncryption
from foundation.fair_share import FairShare
from foundation.key_rotation import KeyRotation
from foundation.open_files import open_file_limit
from foundation.outbound import Outbound
from foundation.rates import Throttle
from foundation.vault import Vault
from foundation.workspaces.directory import Workspaces
from foundation.workspaces.settings import WorkspaceSettings
from gateway.limits import Limits
from waybill.locations import ADMIN_KEY, SECRET_KEY
from waybill.reloading import Reloader
from waybill.settings import Settings

log = logging.getLogger(__name__)

_GUESSABLE = 20
_ROOM_SECONDS = 120
_NEGLIGIBLE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Trust:
    vault: Vault
    key_rotation: KeyRotation
    encryption: ContentEncryption
    authenticator: Authenticator
    revocations: Revocations
    keys: Keys
    workspaces: Workspaces
    revoker: KeyRevoker
    erasure: Erasure
    outbound: Outbound
    audit: Audit
    throttle: Throttle
    incoming: FairShare
    """The bytes of requests, and of the messages that tasks here are at work on."""
    request_limits: RequestLimits
    api: Api
    middleware: list[Middleware]
    endpoints: list[Endpoint]


@contextlib.asynccontextmanager
async def open_trust(settings: Settings, database: Database, reloader: Reloader) -> AsyncIterator[Trust]:
    secret_key = _given("secret_key", settings.secret_key) or read_or_make(settings.data_dir / SECRET_KEY)
    rotation = KeyRotation(database, secret_key, _given("previous_secret_key", settings.previous_secret_key))
    async with rotation.open(), _open_with(rotation, settings, database, reloader) as trust:
        yield trust


@contextlib.asynccontextmanager
async def _open_with(
    rotation: KeyRotation, settings: Settings, database: Database, reloader: Reloader
) -> AsyncIterator[Trust]:
    encryption = ContentEncryption(database, rotation.vault.derive("content"), settings.encrypt_content)
    await encryption.prepare()
    admin_key = None
    if not settings.no_auth:
        admin_key = _given("admin_key", settings.admin_key) or read_or_make(settings.data_dir / ADMIN_KEY)
    await database.write(lambda connection: ensure_caller(database, connection, BUILT_IN, ADMIN.name))

    audit = Audit(database, settings.audit)
    limits = settings.limits
    throttle = Throttle(limits.requests_per_second, _most_open(limits))
    incoming = FairShare(limits.in_flight_bytes, negligible=_NEGLIGIBLE_BYTES, wait_seconds=_ROOM_SECONDS)
    request_limits = RequestLimits(limits.body_bytes, limits.nesting, limits.values, limits.body_seconds)
    background = Background()
    revocations = Revocations(background)
    keys = Keys(database, audit, revocations.publish)
    await keys.load()
    workspaces = Workspaces(database, audit, partial(_set_rates, throttle))
    workspaces.configure(settings.workspaces)
    await workspaces.load()
    reloader.register("workspaces", apply=lambda wanted: workspaces.configure(wanted.workspaces))

    def apply_limits(_: Settings) -> None:
        throttle.set_limits(limits.requests_per_second, _most_open(limits))
        incoming.set_capacity(limits.in_flight_bytes)
        request_limits.body_bytes, request_limits.body_seconds = limits.body_bytes, limits.body_seconds
        request_limits.nesting, request_limits.values = limits.nesting, limits.values
        outbound.channels.set_max_message(_largest_reply(limits))

    async with Outbound(settings.egress, max_message=_largest_reply(limits)) as outbound:
        reloader.register("limits", apply=apply_limits)
        own = [settings.base_url, f"{settings.base_url}/", f"{settings.base_url}/mcp"]
        issuers = {name: Issuer(name, issuer, outbound, own) for name, issuer in settings.issuers.items()}
        tokens = Tokens(database, issuers, revocations.publish)
        authenticator = Authenticator(admin_key, keys, tokens, workspaces, revocations, audit, settings.base_url)
        revoker = KeyRevoker(keys, audit)
        erasure = Erasure(database, keys, tokens, audit)
        keys.start(background)
        workspaces.start(background)
        audit.start(background)
        try:
            yield Trust(
                rotation.vault,
                rotation,
                encryption,
                authenticator,
                revocations,
                keys,
                workspaces,
                revoker,
                erasure,
                outbound,
                audit,
                throttle,
                incoming,
                request_limits,
                api=Api(
                    authenticator,
                    audit,
                    throttle,
                    incoming,
                    lambda: limits.body_bytes,
                    partial(_weigh, limits),
                    partial(_parse, limits),
                    while_connected,
                ),
                middleware=[Middleware(local_only if settings.no_auth else revocations.middleware)],
                endpoints=[
                    *key_endpoints(keys, revoker, workspaces),
                    *caller_endpoints(database, erasure),
                    *audit_endpoints(audit),
                    *metadata_endpoints(settings.base_url, list(issuers.values()), authenticator.scopes),
                ],
            )
        finally:
            await background.close()
            tokens.close()
            await keys.close()


def _set_rates(throttle: Throttle, workspaces: Mapping[str, WorkspaceSettings]) -> None:
    throttle.set_workspace_rates(
        {name: rate for name, each in workspaces.items() if (rate := each.requests_per_second)}
    )


def _most_open(limits: Limits) -> int:
    """A stream may hold a second file, to its agent, so this leaves a third of them to other callers."""
    return min(limits.open_requests, open_file_limit() // 3)


def _largest_reply(limits: Limits) -> int:
    return max(limits.event_bytes, max_snapshot_bytes(limits.task_bytes))


def _weigh(limits: Limits, text: bytes) -> int:
    try:
        return weigh(text, limits.values)
    except TooManyValues:
        raise Problem(413, too_many_values(limits.values).message) from None


def _parse(limits: Limits, text: bytes) -> Any:
    try:
        return parse(text, limits.nesting)
    except TooDeep:
        detail = too_deep(limits.nesting).message
        raise Problem(400, detail, errors=[{"path": "", "message": detail}]) from None


def _given(name: str, secret: SecretStr | None) -> str | None:
    text = secret.get_secret_value().strip() if secret else ""
    if 0 < len(text) < _GUESSABLE:
        log.warning("%s is short enough to be guessed. Use the output of `openssl rand -base64 32`.", name)
    return text or None
