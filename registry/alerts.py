"""The alerts about agents: a change of health, and a card that waits for approval."""

from foundation.alerts.formats import Alert
from foundation.alerts.settings import AlertType
from registry.records import FAILING, AgentRecord, HeldCard


def health_alert(agent_id: str, name: str, before: str, after: str, error: str | None) -> Alert | None:
    """An agent that is up at its first probe is no news."""
    if (before in FAILING) == (after in FAILING):
        return None
    how = {"up": "is up again", "refused": "refuses the gateway's credential"}.get(after, "is down")
    return Alert(
        type=AlertType.AGENT_DOWN if after in FAILING else AlertType.AGENT_UP,
        subject=agent_id,
        summary=f"The agent {name} {how}.",
        detail=error or "",
        page=f"/agents/{name}",
        facts={"agent": name, "health": after},
    )


def card_alert(record: AgentRecord, held: HeldCard) -> Alert:
    return Alert(
        type=AlertType.CARD_HELD,
        subject=record.id,
        summary=f"A new card of the agent {record.name} waits for an admin's approval.",
        detail=f"It is held for {'; '.join(held.reasons)}.",
        page=f"/agents/{record.name}",
        facts={"agent": record.name, "version": held.version},
    )
