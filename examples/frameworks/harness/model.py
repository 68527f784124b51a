"""What the scripted model says. Like a real one, it knows only what the request shows it."""

import re
from dataclasses import dataclass
from typing import Any

from examples.frameworks.harness.supplier import QUOTE


@dataclass(frozen=True)
class Prompt:
    said: list[str]
    """The user's messages."""
    results: list[str]
    """What each tool call so far has returned."""
    tools: list[str]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


def reply(prompt: Prompt) -> str | ToolCall:
    if parts := re.findall(r"\bP-[\w-]+", " ".join(prompt.said)):
        return in_stock(parts)
    if ask := _tool(prompt, "ask_supplier"):
        return _buy(prompt, ask)
    if "edit" in prompt.tools and (edit := re.search(r"Change (\w+) to (\w+) in (\S+)", " ".join(prompt.said))):
        arguments = {"oldString": edit[1], "newString": edit[2], "filePath": edit[3]}
        return "Done." if prompt.results else ToolCall("edit", arguments)
    return "I was offered no supplier."


def in_stock(parts: list[str]) -> str:
    """A warehouse's answer names every part of the conversation, which shows what the agent remembers."""
    return f"In stock: {', '.join(dict.fromkeys(parts))}."


def _buy(prompt: Prompt, ask: str) -> str | ToolCall:
    """Asks for a quote with its files, answers the question, reads the files that came as links, and reports."""
    seen = "\n".join(prompt.results)
    if not prompt.results:
        return ToolCall(ask, {"message": "Quote 500 bolts, with the paperwork."})
    if len(prompt.results) == 1 and (task := re.search(r"task_id\W+([\w-]+)", seen)) and "Which finish" in seen:
        return ToolCall(ask, {"message": "Zinc", "task_id": task[1]})
    links = list(dict.fromkeys(re.findall(r"waybill://tasks/[\w-]+/files/\d+", seen)))
    read = _tool(prompt, "read_mcp_resource") or _tool(prompt, "ReadMcpResourceTool")
    if len(prompt.results) == 2 and links and read:
        return ToolCall(read, {"server": "waybill", "uri": links[-1]})
    facts = re.findall(QUOTE, seen) + re.findall(r"batch-\w+", seen)
    return "; ".join(dict.fromkeys(facts)) or f"I got no quote: {seen}"


def _tool(prompt: Prompt, ending: str) -> str | None:
    """Each host puts a prefix of its own before a tool's name."""
    return next((name for name in prompt.tools if name.endswith(ending)), None)
