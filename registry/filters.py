"""What a list or a search of agents can be narrowed by. Every filter that is given must hold."""

from typing import Literal

from agent_cards.model import AgentCard
from foundation.api import ApiModel, Line
from registry.records import AgentRecord, SignatureStatusName
from registry.settings import Visibility
from registry.status import HealthState


class AgentFilters(ApiModel):
    tag: Line | None = None
    media_type: Line | None = None
    """One that the agent takes or gives. `image/*` is any image."""
    capability: Line | None = None
    """`streaming`, `pushNotifications`, `extendedAgentCard`, or an extension's URI, as the agent itself declares."""
    provider: Line | None = None
    """Any part of the organisation's name."""
    health: HealthState | None = None
    signature: SignatureStatusName | None = None
    conformance: Literal["pass", "partial", "fail", "untested"] | None = None
    visibility: Visibility | None = None
    catalog: Line | None = None
    held: bool | None = None

    def matches(self, record: AgentRecord) -> bool:
        """Whether the record passes every filter except `health`, which is stored apart from it."""
        card = record.card
        return (
            (not self.tag or any(_fold(tag) == _fold(self.tag) for skill in card.skills for tag in skill.tags))
            and (not self.media_type or any(_overlap(self.media_type, mode) for mode in _modes(card)))
            and (not self.capability or _fold(self.capability) in _capabilities(card))
            and (
                not self.provider or _fold(self.provider) in _fold(card.provider.organization if card.provider else "")
            )
            and (not self.signature or self.signature == record.signature.status)
            and (not self.conformance or self.conformance == _conformance(record))
            and (not self.visibility or self.visibility == record.settings.visibility)
            and (not self.catalog or (record.listing is not None and self.catalog == record.listing.catalog))
            and (self.held is None or self.held == (record.held is not None))
        )


def _fold(text: str) -> str:
    return text.strip().casefold()


def _modes(card: AgentCard) -> list[str]:
    own = [mode for skill in card.skills for mode in skill.input_modes + skill.output_modes]
    return card.default_input_modes + card.default_output_modes + own


def _overlap(one: str, other: str) -> bool:
    halves = (_fold(media_type.partition(";")[0]).partition("/")[::2] for media_type in (one, other))
    return all(ours == theirs or "*" in (ours, theirs) for ours, theirs in zip(*halves, strict=True))


def _capabilities(card: AgentCard) -> list[str]:
    has = card.capabilities
    flags = {
        "streaming": has.streaming,
        "pushnotifications": has.push_notifications,
        "extendedagentcard": has.extended_agent_card,
    }
    return [name for name, declared in flags.items() if declared] + [_fold(each.uri) for each in has.extensions]


def _conformance(record: AgentRecord) -> str:
    return "untested" if record.conformance is None else record.conformance.verdict
