"""Every check, in the order of a report. A check's id is public: people name it in waivers and filters."""

from fnmatch import fnmatchcase
from types import ModuleType
from typing import Final

from conformance.checks import (
    bindings,
    capabilities,
    card,
    errors,
    listing,
    messages,
    push,
    security,
    streams,
    tasks,
    wire,
)
from conformance.checks.check import Check


def _checks_in(*modules: ModuleType) -> tuple[Check, ...]:
    return tuple(value for module in modules for value in vars(module).values() if isinstance(value, Check))


OF_THE_CARD: Final = _checks_in(card)
OF_EACH_INTERFACE: Final = _checks_in(wire, errors, capabilities, messages, tasks, streams, listing, push, security)
ACROSS_INTERFACES: Final = _checks_in(bindings)
CHECKS: Final = (*OF_THE_CARD, *OF_EACH_INTERFACE, *ACROSS_INTERFACES)


def matching(pattern: str) -> list[Check]:
    """The checks named by an id, a group such as `push`, or a pattern such as `*.unknown-task`."""
    pattern = pattern.strip().lower()
    return [check for check in CHECKS if fnmatchcase(check.id, pattern) or check.id.startswith(f"{pattern}.")]
