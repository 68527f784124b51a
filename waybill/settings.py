"""The settings: waybill.toml, overridden by WAYBILL_* variables, overridden by flags."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)

from adapters.settings import McpSettings
from foundation.access.issuer_settings import IssuerSettings
from foundation.alerts.settings import AlertSettings
from foundation.audit import AuditSettings
from foundation.egress import EgressSettings
from foundation.engines import Durability
from foundation.workspaces.settings import WorkspaceName, WorkspaceSettings
from gateway.limits import Limits
from gateway.policies.settings import PolicySettings
from registry.addresses import is_loopback
from registry.search.settings import SearchSettings
from registry.settings import AgentSettings, CatalogName, CatalogSettings, CheckedAgentName, RegistrySettings
from waybill.locations import default_data_dir

_HANDOVER_SECONDS = 2
_BUCKET = re.compile(r"s3://[\w.-]+(/[\w-][\w.-]*)*/?", re.ASCII)


def _public_url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("must look like https://agents.example.com")
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError("must have no user, query or fragment")
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


def _file_store(text: str) -> str:
    if not (text := text.strip()) or ("://" in text and not _BUCKET.fullmatch(text)):
        raise ValueError("must be a folder, or look like s3://bucket/prefix")
    return text.rstrip("/") if "://" in text else str(Path(text).expanduser())


def _table_name(name: str) -> str:
    if not (0 < len(name) <= 64 and name.isprintable()):
        raise ValueError("the name must be 1 to 64 printable characters")
    return name


Port = Annotated[int, Field(ge=1, le=65535)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lambda name: str(name).lower())]
TableName = Annotated[str, AfterValidator(_table_name)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class TlsSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    certificate: UserPath
    """A PEM file: the server's certificate, then its chain."""
    key: UserPath


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    host: Annotated[str, Field(min_length=1), AfterValidator(lambda host: host.strip("[] ").lower())] = "127.0.0.1"
    port: Port = 8700
    grpc_port: Port | None = None
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    tls: TlsSettings | None = None
    trusted_proxies: list[IPvAnyNetwork] = []
    no_auth: bool = False
    drain_seconds: Annotated[float, Field(ge=0, le=86400)] = 10
    log_level: LogLevel = "info"
    log_format: Literal["text", "json"] = "text"
    metrics_agents: Annotated[int, Field(ge=0)] = 500
    """How many agents get a label of their own."""

    data_dir: UserPath = Field(default_factory=default_data_dir)
    database: SecretStr | None = None
    files: Annotated[str, AfterValidator(_file_store)] | None = None
    """A folder or a bucket. By default a folder in `data_dir`, or on PostgreSQL the database."""
    durability: Durability = "power"
    retention_days: Annotated[float, Field(gt=0, le=36500)] = 30
    encrypt_content: bool | None = None
    """Unset, the node does as the store does. So only `false` has an encrypted store decrypted."""
    admin_key: SecretStr | None = None
    secret_key: SecretStr | None = None
    previous_secret_key: SecretStr | None = None

    default_agent: CheckedAgentName | None = None
    agents: dict[CheckedAgentName, AgentSettings] = {}
    catalogs: dict[CatalogName, CatalogSettings] = {}
    registry: RegistrySettings = RegistrySettings()
    search: SearchSettings = SearchSettings()
    mcp: McpSettings = McpSettings()
    egress: EgressSettings = EgressSettings()
    issuers: dict[str, IssuerSettings] = {}
    workspaces: dict[WorkspaceName, WorkspaceSettings] = {}
    policies: dict[TableName, PolicySettings] = {}
    alerts: dict[TableName, AlertSettings] = {}
    audit: AuditSettings = AuditSettings()
    limits: Limits = Limits()

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def local_url(self) -> str:
        """Where a program on this machine reaches the server."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def base_url(self) -> str:
        """What cards advertise, with no trailing slash."""
        return self.public_url or self.local_url

    @property
    def call_seconds(self) -> float:
        """The part of `drain_seconds` in which blocking calls may finish."""
        return self.drain_seconds - min(self.drain_seconds / 5, _HANDOVER_SECONDS)

    @property
    def stop_seconds(self) -> float:
        """The longest that a stop takes. However short `drain_seconds` is, the tasks are handed over."""
        return self.call_seconds + _HANDOVER_SECONDS

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.no_auth and not self.on_loopback:
            raise ValueError(
                f"--no-auth makes every caller an admin, so it works on loopback only, not on {self.host}. "
                "Drop it and give callers keys (`waybill keys create NAME`), or use --host 127.0.0.1"
            )
        if self.no_auth and (self.trusted_proxies or not is_loopback(urlsplit(self.base_url).hostname or "")):
            raise ValueError(
                "--no-auth would make everybody behind the proxy an admin. Drop it, or public_url and trusted_proxies"
            )
        if self.workers > 1 and self.database is None:
            raise ValueError("SQLite serves one process. For more workers, set `database` to a PostgreSQL URL")
        if self.workers > 1 and self.secret_key is None:
            raise ValueError(
                "Several workers must share one secret key. Set WAYBILL_SECRET_KEY, to the output of "
                "`openssl rand -base64 32` for example"
            )
        if self.grpc_port == self.port:
            raise ValueError("grpc_port must differ from port")
        return self
