"""Builds the routes for chat clients."""

from adapters.completions.routes import ChatApi
from adapters.completions.store import ChatStore
from foundation.database import Database
from waybill.assembly.gateway import GatewayPart
from waybill.assembly.trust import Trust
from waybill.settings import Settings


def chat_api(settings: Settings, database: Database, trust: Trust, gateway: GatewayPart) -> ChatApi:
    key = trust.vault.derive("chat histories")
    return ChatApi(gateway.directory, ChatStore(database), trust.request_limits, key, settings.base_url)
