"""The agent card as A2A 1.0 defines it (spec 4.4 and 4.5).

These types hold a card that has been read. To read one that somebody published, use `reading.read_card`.
"""

import builtins
from typing import Any, Final, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

JSONRPC: Final = "JSONRPC"
HTTP_JSON: Final = "HTTP+JSON"
GRPC: Final = "GRPC"
BINDINGS: Final = (JSONRPC, HTTP_JSON, GRPC)


class Model(BaseModel):
    """Reads camelCase or snake_case, and writes ProtoJSON. A field with no default is one that the spec requires.

    Objects are shared between readers, so treat them as values: `replace` gives a changed copy.
    """

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: required fields even when empty, and no others at their default (spec 5.7)."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class AgentInterface(Model):
    url: str
    """An absolute URL or, for gRPC, `host:port`."""
    protocol_binding: str
    protocol_version: str
    """Major and minor only: "1.0", "0.3", "0.2"."""
    tenant: str = ""


class AgentProvider(Model):
    organization: str
    url: str


class AgentExtension(Model):
    uri: str = ""
    description: str = ""
    required: bool = False
    params: dict[str, Any] | None = None


class AgentCapabilities(Model):
    streaming: bool | None = None
    push_notifications: bool | None = None
    extensions: list[AgentExtension] = []
    extended_agent_card: bool | None = None


class StringList(Model):
    list: builtins.list[str] = []


class SecurityRequirement(Model):
    """Schemes that are needed together, each with its scopes. Any one requirement of a list is enough."""

    schemes: dict[str, StringList] = {}


class AuthorizationCodeOAuthFlow(Model):
    authorization_url: str
    token_url: str
    refresh_url: str = ""
    scopes: dict[str, str]
    pkce_required: bool = False


class ClientCredentialsOAuthFlow(Model):
    token_url: str
    refresh_url: str = ""
    scopes: dict[str, str]


class ImplicitOAuthFlow(Model):
    authorization_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = {}


class PasswordOAuthFlow(Model):
    token_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = {}


class DeviceCodeOAuthFlow(Model):
    device_authorization_url: str
    token_url: str
    refresh_url: str = ""
    scopes: dict[str, str]


class OAuthFlows(Model):
    """Holds one flow."""

    authorization_code: AuthorizationCodeOAuthFlow | None = None
    client_credentials: ClientCredentialsOAuthFlow | None = None
    implicit: ImplicitOAuthFlow | None = None
    password: PasswordOAuthFlow | None = None
    device_code: DeviceCodeOAuthFlow | None = None


class APIKeySecurityScheme(Model):
    description: str = ""
    location: str
    name: str


class HTTPAuthSecurityScheme(Model):
    description: str = ""
    scheme: str
    bearer_format: str = ""


class OAuth2SecurityScheme(Model):
    description: str = ""
    flows: OAuthFlows
    oauth2_metadata_url: str = ""


class OpenIdConnectSecurityScheme(Model):
    description: str = ""
    open_id_connect_url: str


class MutualTlsSecurityScheme(Model):
    description: str = ""


class SecurityScheme(Model):
    """Holds one scheme."""

    api_key_security_scheme: APIKeySecurityScheme | None = None
    http_auth_security_scheme: HTTPAuthSecurityScheme | None = None
    oauth2_security_scheme: OAuth2SecurityScheme | None = None
    open_id_connect_security_scheme: OpenIdConnectSecurityScheme | None = None
    mtls_security_scheme: MutualTlsSecurityScheme | None = None


class AgentSkill(Model):
    id: str
    name: str
    description: str
    tags: list[str]
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    security_requirements: list[SecurityRequirement] = []


class AgentCardSignature(Model):
    protected: str
    signature: str
    header: dict[str, Any] | None = None


class AgentCard(Model):
    name: str
    description: str
    supported_interfaces: list[AgentInterface]
    """In the agent's order of preference."""
    provider: AgentProvider | None = None
    version: str
    documentation_url: str | None = None
    capabilities: AgentCapabilities
    security_schemes: dict[str, SecurityScheme] = {}
    security_requirements: list[SecurityRequirement] = []
    default_input_modes: list[str]
    default_output_modes: list[str]
    skills: list[AgentSkill]
    signatures: list[AgentCardSignature] = []
    icon_url: str | None = None
