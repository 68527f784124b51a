"""Builds the card that the gateway serves for an agent: its skills, with the gateway's endpoints and schemes."""

from collections.abc import Mapping, Sequence

from agent_cards.model import (
    GRPC,
    HTTP_JSON,
    JSONRPC,
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    HTTPAuthSecurityScheme,
    OpenIdConnectSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from agent_cards.writing import fill_required
from registry.addresses import host_of
from registry.records import AgentRecord
from registry.signing import Signer

_VERSIONS = ("1.0", "0.3")
_EXTENSIONS = {
    "urn:waybill:resume:v1": "A subscribe that sends Last-Event-ID gets exactly the events after it.",
    "urn:waybill:delegation:v1": "Parents, deadlines, budgets and handoffs, as `metadata.waybill` on a message.",
}


def security_schemes(required: bool, discovery_urls: Mapping[str, str]) -> dict[str, SecurityScheme]:
    """The ways to call this gateway. Any one is enough."""
    if not required:
        return {}
    key = HTTPAuthSecurityScheme(scheme="Bearer", description="A key from this gateway's operator.")
    return {"bearer": SecurityScheme(http_auth_security_scheme=key)} | {
        f"oidc-{name}": SecurityScheme(
            open_id_connect_security_scheme=OpenIdConnectSecurityScheme(open_id_connect_url=url)
        )
        for name, url in discovery_urls.items()
    }


class PublicCards:
    def __init__(
        self,
        base_url: str,
        grpc_port: int | None,
        default_agent: str | None,
        schemes: Mapping[str, SecurityScheme],
        signer: Signer,
    ) -> None:
        self.base_url = base_url
        host = host_of(base_url)
        self._grpc_address = grpc_port and (f"[{host}]:{grpc_port}" if ":" in host else f"{host}:{grpc_port}")
        self._default_agent = default_agent
        self._schemes = dict(schemes)
        self._signer = signer

    def url(self, record: AgentRecord) -> str:
        return f"{self.base_url}/agents/{record.name}"

    def card_url(self, record: AgentRecord) -> str:
        return f"{self.url(record)}/.well-known/agent-card.json"

    def card(self, record: AgentRecord, own: AgentCard | None = None) -> AgentCard:
        """The signed card, as A2A 1.0. Given `own`, such as the agent's extended card, it is built from that."""
        return AgentCard.model_validate(self._signer.sign(self.unsigned(record, own).to_dict()))

    def unsigned(self, record: AgentRecord, own: AgentCard | None = None) -> AgentCard:
        card = fill_required(own or record.card)
        return card.replace(
            supported_interfaces=self._interfaces(record),
            capabilities=AgentCapabilities(
                streaming=True,
                push_notifications=True,
                extended_agent_card=record.card.capabilities.extended_agent_card,
                extensions=_extensions(card.capabilities.extensions),
            ),
            security_schemes=self._schemes,
            security_requirements=[SecurityRequirement(schemes={name: StringList()}) for name in self._schemes],
            skills=[skill.replace(security_requirements=[]) for skill in card.skills],
            signatures=[],
        )

    def _interfaces(self, record: AgentRecord) -> list[AgentInterface]:
        interfaces = []
        for version in _VERSIONS:
            interfaces += [
                AgentInterface(url=self.url(record), protocol_binding=binding, protocol_version=version)
                for binding in (JSONRPC, HTTP_JSON)
            ]
            tenant = record.name if version == "1.0" else ""
            # 0.3 has no tenant, so a client that knows only the card would reach the default agent.
            if (address := self._grpc_address) and (tenant or record.name == self._default_agent):
                interfaces += [
                    AgentInterface(url=address, protocol_binding=GRPC, protocol_version=version, tenant=tenant)
                ]
        # The URL is printed with a closing slash, and some clients insist on finding it in the card as it was typed.
        return [*interfaces, interfaces[0].replace(url=f"{self.url(record)}/")]


def _extensions(own: Sequence[AgentExtension]) -> list[AgentExtension]:
    ours = [AgentExtension(uri=uri, description=description) for uri, description in _EXTENSIONS.items()]
    return [extension for extension in own if extension.uri not in _EXTENSIONS] + ours
