"""An agent's settings as the audit log keeps them, with no secret."""

from collections.abc import Iterable
from typing import Any

from pydantic.alias_generators import to_camel

from registry.records import AgentRecord
from registry.settings import AgentOptions
from registry.views import shown_settings

_DEFAULTS = AgentOptions()


def audited_values(record: AgentRecord, names: Iterable[str]) -> dict[str, Any]:
    """The values of these settings. Of headers it gives the names alone, and of a program or a card nothing."""
    shown: dict[str, Any] = shown_settings(record) | {"headers": sorted(record.settings.headers)}
    if local := record.settings.local:
        shown[record.settings.source] = local.address and shown[record.settings.source]["url"]
    return {key: shown[key] for key in sorted(map(to_camel, names)) if key in shown}


def differing(after: AgentOptions, before: AgentOptions = _DEFAULTS) -> list[str]:
    """The names of the settings that are not the same in both."""
    return [name for name, value in after if value != getattr(before, name)]
