"""Judges a world from its evidence alone. It imports nothing of the gateway's, not even the protocol's types."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.simulation.checker import (
    admission,
    backends,
    commands,
    content,
    endings,
    messages,
    money,
    policies,
    queues,
    stopping,
    tokens,
)
from benchmarks.simulation.checker.story import Story, read_stories
from benchmarks.simulation.evidence import Evidence

RULES: dict[str, tuple[Callable[[Story], Iterable[str]], ...]] = {
    "owned": (content.hides_remote_ids, messages.keep_callers_apart),
    "journalled": (content.has_no_holes,),
    "outlives connections": (content.equals_the_agents, messages.stay_at_their_address),
    "sent at most once": (messages.run_once,),
    "well-formed": (content.follows_the_spec, content.asks_each_question_once),
    "faithful": (
        content.is_not_forged,
        messages.pass_unchanged,
        messages.go_to_their_leg,
        messages.direct_answers_stay_direct,
    ),
    "explained": (endings.is_true, endings.falls_back_rightly),
    "own outcome": (commands.are_answered, commands.messages_are_told_the_truth, commands.decisions_take_effect),
    "a cancel stops all work": (stopping.cancels_are_honoured, stopping.agents_are_told, stopping.children_end),
    "money adds up": (
        money.sums_agree,
        money.legs_are_charged,
        money.budgets_hold,
        money.roots_workspace_pays,
        money.months_hold,
    ),
    "caps hold": (
        admission.room_is_respected,
        admission.legs_are_allowed,
        admission.trees_are_bounded,
        messages.are_not_hurried,
    ),
    "backends": (
        backends.conversations_stay,
        backends.new_ones_go_by_weight,
        backends.all_are_tried,
        backends.chosen_ones_are_kept,
        backends.doubt_stays_put,
    ),
    "queues": (queues.last_as_long_as_allowed, queues.keep_order, queues.keep_places, queues.keep_moving),
    "tokens": (tokens.waits_only_for_a_token, tokens.do_not_fail_tasks, tokens.renewals_resume),
    "policies": (policies.stop_secrets, policies.stop_results, policies.are_audited_once),
    "held back": (admission.approval_comes_first, admission.pauses_hold),
    "ends or waits": (endings.comes,),
}
"""Each check says what is wrong with one task, if anything."""


class Violation(NamedTuple):
    rule: str
    task_id: str
    detail: str


def check(evidence: Evidence) -> list[Violation]:
    checks = [(rule, each) for rule, checks in RULES.items() for each in checks]
    return [
        Violation(rule, story.task.id, detail)
        for story in read_stories(evidence)
        for rule, each in checks
        for detail in each(story)
    ]
