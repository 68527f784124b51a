"""Builds the routes for chat clients."""

from starlette.routing import BaseRoute

from adapters.completions.routes import ChatApi
from adapters.completions.store import ChatStore
from waybill.assembly import Parts


def chat_routes(parts: Parts) -> list[BaseRoute]:
    key, store = parts.trust.vault.derive("chat histories"), ChatStore(parts.database)
    return ChatApi(parts.gateway.directory, store, parts.trust.request_limits, key, parts.settings.base_url).routes()
