"""Callers, among them agents that delegate. They start tasks, answer, interject, hand on and cancel."""

from collections.abc import Sequence
from typing import Any

from a2a_wire.types import Message, Part, Role, SendRequest
from benchmarks.simulation import policies, tokens
from benchmarks.simulation.dice import weighted
from benchmarks.simulation.evidence import METADATA, SHARED_CONTEXT, TaskEvidence
from benchmarks.simulation.nodes import Cluster
from benchmarks.simulation.remote_task import RemoteTask, text_part
from benchmarks.simulation.scene import LIMITS, Scene
from benchmarks.simulation.store import Row, Store
from foundation.callers import Caller, Grant
from gateway.delegation.extension import NO_REQUEST, Budget, DelegationRequest, Handoff
from gateway.delegation.tokens import Claims, Parent
from gateway.machine import admission
from gateway.machine.records import Command

_MESSAGE = Message(message_id="-", role=Role.USER, parts=[])
_FILE = Part(url="http://a/files/the-callers-own")
_REQUEST = SendRequest(message=_MESSAGE)
_COMMAND = Command(kind="message")
CANCEL = Command(kind="cancel")

_ANSWERS = weighted({"once": 24, "twice": 12, "hand_off": 2, "cancel": 3, "never": 1})
_WHIMS = weighted({"cancel": 4, "interject": 5, "hand_off": 2})


class Callers:
    def __init__(self, scene: Scene, store: Store, cluster: Cluster, agent_names: Sequence[str]) -> None:
        self._scene, self._clock, self._dice = scene, scene.clock, scene.dice
        self._store, self._cluster = store, cluster
        self._agent_names = agent_names
        self._targets = [*agent_names, *agent_names, "human", "nobody"]
        ann = Caller("ann", "ann", workspaces=("finance",) if scene.has_workspace else ())
        confined = Caller("cy", "cy", agents=Grant(ids=frozenset(agent_names[:2])))
        self._callers = [ann, Caller("bob", "bob")] * 24 + [confined] * 8
        self._callers.append(Caller("kid", "kid", requires_parent=True))

    def start(self, parent: Parent | None = None, delegated_by: str = "", after: Row | None = None) -> Row | None:
        """`None` if the call is turned away, and so leaves no task. It goes on with the conversation of `after`."""
        dice, caller, node = self._dice, self._dice.pick(self._callers), self._cluster.any_node()
        agent = self._cluster.registry[dice.pick(self._agent_names)]
        if after:
            caller = next(each for each in self._callers if each.id == after.task.caller_id)
            agent = self._cluster.registry[after.task.agent_id]
        if not node or agent.removed or agent.disabled or not caller.may_use(agent.id, agent.name):
            return None
        asked = self._draw_terms() if dice.chance(0.45) else NO_REQUEST
        if self._store.is_full(agent) and not (asked.fallback or agent.queue_seconds):
            return None
        task_id, own_context = dice.uuid(), SHARED_CONTEXT if dice.chance(0.1) else ""
        own_context = after.task.context_id if after else own_context
        context = own_context or f"context-{dice.number()}"
        chooses = self._scene.chooses_backends and agent.backends and not own_context and dice.chance(0.3)
        chosen = (dice.pick(agent.backends).target.url,) if chooses else ()
        command = self.message(context_id=own_context).replace(always_task=dice.chance(0.1), fallback=asked.fallback)
        command = policies.screen_command(command, agent)
        task = admission.new_task(
            task_id, context, caller, agent, asked, parent, LIMITS, self._clock.now, chosen, command.verdict
        )
        evidence = self._scene.evidence.tasks[task_id] = TaskEvidence(
            id=task_id,
            context=context,
            caller=caller.id,
            workspace=caller.workspace,
            parent=parent.claims.task if parent else "",
            delegated_by=delegated_by,
            may_use=caller.agents.ids if caller.agents else None,
            deadline=None if asked.deadline_seconds is None else self._clock.now + round(asked.deadline_seconds * 1e6),
            max_depth=asked.max_depth,
            max_children=asked.max_children,
            has_schema=asked.result_schema is not None,
            always_task=command.always_task,
            backends=chosen,
        )
        row = self._store.admit(task, agent, command, evidence, node.name)
        node.after(dice.lag(), node.start, row, task)
        while dice.chance(0.17):
            self._clock.after(3 * dice.lag() + dice.lag(), self._act_on_whim, row)
        return row

    def delegate(self, remote: RemoteTask) -> Row | None:
        """Starts a child, with the token that came with the agent's message."""
        task, action = self._store.rows[remote.gateway_task.id].task, remote.action
        assert action.left is not None
        claims = Claims(
            gateway="here",
            task=task.id,
            trail=(*task.terms.trail, self._cluster.registry[action.agent_id].trail_name),
            max_depth=task.terms.max_depth,
            max_children=task.terms.max_children,
            deadline=task.terms.deadline,
            budget=action.left.budget(),
        )
        return self.start(Parent(claims, ours=True), action.agent_id)

    def see_question(self, row: Row) -> None:
        answer, dice = self._dice.pick(_ANSWERS), self._dice
        if_seq = row.task.seq if dice.chance(0.5) else None
        for _ in range({"never": 0, "twice": 2}.get(answer, 1)):
            self._clock.after(dice.pick((1, 1, 8)) * dice.lag(), self._act, row, answer, if_seq)

    def see_person(self, row: Row) -> None:
        if self._dice.chance(0.4):
            self._clock.after(
                self._dice.lag(), self._act, row, self._dice.pick(("hand_off", "hand_off", "interject", "cancel")), None
            )

    def message(self, **fields: Any) -> Command:
        """Its text is unique in the world. Its id, at times, is the same as another caller's."""
        dice = self._dice
        number, command = dice.number(), _COMMAND
        message_id = f"00000000-0000-4000-8000-{number:012}"
        if dice.chance(0.25):
            message_id = f"msg-{number}"
            if dice.chance(0.4):
                fields["metadata"] = METADATA
            if dice.chance(0.2) and self._store.rows:
                fields["reference_task_ids"] = (dice.pick(list(self._store.rows)),)
            if dice.chance(0.3):
                command = command.replace(
                    extensions=(f"urn:caller:{number % 2}",), warnings=("A warning.",) * (number % 2)
                )
        parts = [_FILE] * (number % 5 == 0) + [text_part(f"<m{number}>")]
        if self._scene.has_policies and dice.chance(0.4):
            parts.insert(0, policies.SECRET_PART)
        message = _MESSAGE.replace(message_id=message_id, parts=parts, **fields)
        return command.replace(request=_REQUEST.replace(message=message))

    def _act_on_whim(self, row: Row) -> None:
        self._act(row, self._dice.pick(_WHIMS), self._dice.pick((None, None, row.task.seq or None)))

    def _act(self, row: Row, action: str, if_seq: int | None) -> None:
        dice = self._dice
        if not row.task.seq and row.task.ended_at:
            return
        if not row.task.seq and action != "cancel":  # It has not been shown the task yet. An admin could cancel it.
            self._clock.after(dice.seconds(0.01, 0.1), self._act, row, action, if_seq)
        elif action == "cancel":
            if not row.task.ended_at or dice.chance(0.2):
                tokens.renew(self._scene, row.evidence)
                self._store.post(row, CANCEL)
        elif not row.task.ended_at:
            command = self.message(task_id=row.task.id).replace(if_seq=if_seq)
            if action == "hand_off":
                handoff = Handoff(to=dice.pick(self._targets), context=dice.pick(("full", "none")))
                command = command.replace(handoff=handoff, fallback=self._draw_fallbacks() if dice.chance(0.3) else ())
            elif row.task.progress.needs_token:
                command = command.replace(renews=True)
            if self._scene.has_policies:
                to = command.handoff.to if command.handoff else self._store.record(row).leg.agent_id
                command = policies.screen_command(command, self._cluster.registry.get(to))
            tokens.renew(self._scene, row.evidence)
            self._store.post(row, command)

    def _draw_terms(self) -> DelegationRequest:
        dice, asked = self._dice, dict[str, Any]()
        if dice.chance(0.6):
            asked["fallback"] = self._draw_fallbacks()
        if dice.chance(0.45):
            usd, tokens, tasks = dice.pick((1, 2, 3, 6)), dice.pick((None, None, 100)), dice.pick((None, None, 2))
            asked["budget"] = Budget(usd=usd, tokens=tokens, tasks=tasks)
        if dice.chance(0.12):
            asked["deadline_seconds"] = dice.pick((0, 0.02, 0.05, 0.2, 2))
        if dice.chance(0.12):
            asked["result_schema"] = {"required": ["ok"]}
        if dice.chance(0.15):
            asked |= {"max_depth": dice.pick((0, 1)), "max_children": dice.pick((1, 2)), "reason": "because"}
        return NO_REQUEST.replace(**asked)

    def _draw_fallbacks(self) -> tuple[str, ...]:
        return tuple(self._dice.pick(self._targets) for _ in range(self._dice.pick((1, 1, 2, 4))))
