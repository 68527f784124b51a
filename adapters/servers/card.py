"""The card of an MCP server: one skill for each tool. No I/O."""

import json
from collections.abc import Sequence
from typing import Final

from mcp.types import Implementation, Tool

from adapters.excerpts import line
from adapters.local.cards import local_card
from adapters.servers.schemas import ValueSchema
from agent_cards.model import AgentCard, AgentSkill

HOW_TO_CHOOSE: Final = 'Choose a tool with {"tool": NAME, "arguments": {...}}, as a data part or as JSON text.'


def card_of(
    name: str, server: Implementation | None, instructions: str, version: str, tools: Sequence[Tool]
) -> AgentCard:
    about = (server and server.description) or instructions or f"The tools of the MCP server {name}."
    return local_card(
        name,
        binding="MCP",
        protocol_version=version,
        title=line(server.title or server.name if server else "", 100),
        description=f"{line(about, 500)} {HOW_TO_CHOOSE}",
        version=line(server.version if server else "", 50),
        input_modes=["application/json", "text/plain"],
        output_modes=["text/plain", "application/json"],
        skills=[_skill(tool) for tool in tools],
    )


def signature(tool: Tool) -> str:
    """As `read(path: string, lines?: integer)`."""
    required, schema = required_of(tool), ValueSchema(tool.input_schema)
    arguments = [
        f"{name}{'' if name in required else '?'}: {' | '.join(schema.field(name).types) or 'any'}"
        for name in properties_of(tool.input_schema)
    ]
    return line(f"{tool.name}({', '.join(arguments)})", 400)


def properties_of(schema: dict[str, object]) -> dict[str, dict[str, object]]:
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {name: inner if isinstance(inner, dict) else {} for name, inner in properties.items()}


def required_of(tool: Tool) -> list[str]:
    required = tool.input_schema.get("required")
    return [name for name in required if isinstance(name, str)] if isinstance(required, list) else []


def _skill(tool: Tool) -> AgentSkill:
    example = {"tool": tool.name, "arguments": {name: f"<{name}>" for name in required_of(tool)[:20]}}
    return AgentSkill(
        id=tool.name,
        name=tool.name,
        description=f"{signature(tool)} {line(tool.description or tool.title or '', 1000)}".strip(),
        tags=["mcp"],
        examples=[json.dumps(example, ensure_ascii=False)],
    )
