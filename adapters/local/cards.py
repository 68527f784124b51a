"""The card of an agent that the gateway runs itself. No I/O."""

from collections.abc import Sequence

from agent_cards.model import AgentCapabilities, AgentCard, AgentInterface, AgentSkill


def local_card(
    agent: str,
    *,
    binding: str,
    protocol_version: str = "1",
    title: str = "",
    description: str,
    version: str = "",
    input_modes: Sequence[str] = ("text/plain",),
    output_modes: Sequence[str] = ("text/plain",),
    skills: Sequence[AgentSkill] | None = None,
) -> AgentCard:
    """The interface names no address: a command or URL may hold a secret, and callers go through the gateway.

    Without `skills`, the card has one, which is the agent itself.
    """
    kind = binding.lower()
    only = AgentSkill(id=agent, name=title or agent, description=description, tags=[kind])
    return AgentCard(
        name=title or agent,
        description=description,
        version=version or "unknown",
        supported_interfaces=[
            AgentInterface(url=f"{kind}:{agent}", protocol_binding=binding, protocol_version=protocol_version)
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=list(input_modes),
        default_output_modes=list(output_modes),
        skills=[only] if skills is None else list(skills),
    )
