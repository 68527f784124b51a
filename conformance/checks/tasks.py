"""Tasks: their ids, states, history and artifacts, and getting and canceling them."""

from collections import Counter

from a2a_wire.types import TaskState
from conformance.checks.check import Needs, expect, expect_success, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.exchange import ProbeExchange
from conformance.protocol import Error
from conformance.report import counted
from conformance.views import ObservedEvent, at


@must(
    "task.unique-id",
    ("3.4.2", "6.1"),
    "Each new task has an id of its own.",
    fix="Generate an id, such as a UUID, for every task.",
)
def unique_id(seen: Evidence) -> None:
    new = [each for each in seen.log if each.call.message and "taskId" not in each.call.message]
    made = [(each, each.task.task_id) for each in new if each.task and each.task.task_id]
    seen.some(made[1:], "Fewer than two tasks were started.")
    counts = Counter(task_id for _, task_id in made)
    for each, task_id in reversed(made):
        require(counts[task_id] == 1, f"Two new tasks have the id {task_id!r}.", each)


@must(
    "task.stays-ended",
    ("3.1.1, 4.1.3", "6.1"),
    "A task that has ended never changes state again.",
    fix="Refuse every change to a task that is completed, failed, canceled or rejected.",
)
def stays_ended(seen: Evidence) -> None:
    ended: dict[str, tuple[ProbeExchange, ObservedEvent]] = {}
    later = []
    for each, event in seen.events:
        if event.state is None:
            continue
        if event.task_id in ended:
            first, end = ended[event.task_id]
            # Exchanges that overlap in time say nothing about order.
            if each is first or each.started_at >= first.finished_at:
                later.append((each, end, event))
        elif event.finished:
            ended[event.task_id] = (each, event)
    for each, end, event in seen.some(later, "No task was seen again after it had ended."):
        require(event.state is end.state, f"The task was {end.state_word}, and then {event.state_word}.", each)


@must(
    "task.explains-authorization",
    ("7.6.1", None),
    "A task that needs authorization says what for, unless that was agreed some other way.",
    fix="Put a message in the auth-required status. Waive this check if the details are agreed out of band.",
)
def explains_authorization(seen: Evidence) -> None:
    waiting = (pair for pair in seen.events if pair[1].state is TaskState.AUTH_REQUIRED)
    for each, event in seen.some(waiting, "No task asked for authorization. The scenario's `authorization` can."):
        require(event.message, "The auth-required status has no message.", each)


@must(
    "get.task",
    ("3.1.3", "7.3"),
    "A task can be fetched by its id, unless it has ended and been purged.",
    fix="Store tasks, and return the one asked for.",
)
def get_task(seen: Evidence) -> None:
    ended = {event.task_id for each, event in seen.events if each.call.op.sends and event.finished}
    replies = seen.any_of(Probe.GET, Probe.GET_SECOND, Probe.GET_BEFORE_CANCEL)
    purged = [each for each in replies if each.call.params["id"] in ended and each.refused_with(Error.TASK_NOT_FOUND)]
    kept = (each for each in replies if each not in purged)
    for each in seen.some(kept, "The agent forgets a task once it has ended, as it may."):
        expect_success(each)
        require(each.task and each.task.task_id == each.call.params["id"], "The reply is not that task.", each)


@must(
    "get.unknown-task",
    ("3.1.3", "8.2, 11.1.5"),
    "Fetching a task that does not exist gets TaskNotFoundError.",
    fix="Answer TaskNotFoundError.",
    needs=Needs.READ_ONLY,
)
def get_unknown(seen: Evidence) -> None:
    expect(seen[Probe.GET_UNKNOWN], Error.TASK_NOT_FOUND, sent="GetTask for an unknown task")


def _history(seen: Evidence, at_least: int) -> list[str]:
    history = seen.task(Probe.GET_ALL_MESSAGES).history
    if len(history) < at_least:
        raise Skip("No task's history was long enough to cut. The scenario's `question` makes a longer one.")
    return history


@must(
    "history.limit",
    ("3.2.4", None),
    "No more messages are returned than historyLength allows.",
    fix="Cut the history to the length asked for. Zero means none, which is not the same as unset.",
)
def history_limit(seen: Evidence) -> None:
    _history(seen, 1)
    for each in seen.any_of(Probe.GET_NO_HISTORY, Probe.GET_ONE_MESSAGE, Probe.LIST_ARTIFACTS):
        limit = each.call.params["historyLength"]
        for task in each.events:
            found = counted(len(task.history), "message")
            require(len(task.history) <= limit, f"A historyLength of {limit} gave {found}.", each)


@must(
    "history.recent",
    ("3.2.4", None),
    "A shortened history holds the most recent messages.",
    fix="Drop messages from the start of the history, not from its end.",
)
def history_recent(seen: Evidence) -> None:
    whole, cut = _history(seen, 2), seen.task(Probe.GET_ONE_MESSAGE)
    if not cut.history or not seen.task(Probe.GET_ALL_MESSAGES).ends_turn:
        raise Skip("The shortened history was empty, or the task was still changing.")
    require(cut.history[-1] == whole[-1], "The message returned is not the latest.", seen[Probe.GET_ONE_MESSAGE])


@should(
    "history.omitted",
    ("3.2.4", None),
    "With historyLength 0, the history field is left out.",
    fix="Leave the field out instead of sending an empty list.",
)
def history_omitted(seen: Evidence) -> None:
    found = at(seen.task(Probe.GET_NO_HISTORY).body, "history")
    require(found is None, "The task has a history field.", seen[Probe.GET_NO_HISTORY])


@must(
    "artifact.unique-id",
    ("4.1.7", "6.7"),
    "An artifact's id is unique within its task.",
    fix="Give each artifact its own id, and fold chunks into the artifact that they extend.",
)
def unique_artifacts(seen: Evidence) -> None:
    tasks = (pair for pair in seen.events if pair[1].kind == "task" and pair[1].artifacts)
    for each, task in seen.some(tasks, "No task had an artifact."):
        require(len(set(task.artifacts)) == len(task.artifacts), "Two of the task's artifacts share an id.", each)


@should(
    "artifact.for-results",
    ("3.7", "6.1"),
    "A task's results come as artifacts, not as messages.",
    fix="Put the output in an artifact, and keep the status message for remarks.",
)
def results_are_artifacts(seen: Evidence) -> None:
    task = seen.task(Probe.GET_SETTLED if Probe.GET_SETTLED in seen.probes else Probe.GET)
    if task.state is not TaskState.COMPLETED or not (task.artifacts or task.message):
        raise Skip("The first task did not complete with any output.")
    require(task.artifacts, "The task completed with a message and no artifact.", seen[Probe.GET])


@must(
    "cancel.running",
    ("3.1.5", "7.4"),
    "Canceling a running task returns that task, TaskNotCancelableError or UnsupportedOperationError.",
    fix="Try to stop the task and return its new state; if it cannot be stopped, answer TaskNotCancelableError.",
)
def cancel_running(seen: Evidence) -> None:
    reply = seen[Probe.CANCEL]
    if not reply.accepted:
        return expect(reply, Error.TASK_NOT_CANCELABLE, Error.UNSUPPORTED_OPERATION)
    return require(reply.task and reply.task.task_id == reply.call.params["id"], "The reply is not that task.", reply)


@must(
    "cancel.repeated",
    ("3.3.1", None),
    "Canceling twice has the same effect as canceling once.",
    fix="Return the canceled task again, or TaskNotCancelableError.",
)
def cancel_repeated(seen: Evidence) -> None:
    again = seen[Probe.CANCEL_AGAIN]
    if not again.accepted:
        expect(again, Error.TASK_NOT_CANCELABLE, Error.TASK_NOT_FOUND)
    elif seen.task(Probe.GET_AFTER_CANCEL).state is TaskState.CANCELED:
        require(again.task and again.task.state is TaskState.CANCELED, f"The second cancel got {again.summary}.", again)


@must(
    "cancel.finished-task",
    ("3.1.5", "8.2, 11.1.5"),
    "Canceling a task that has ended gets TaskNotCancelableError; in 0.3, that or the task as it was.",
    fix="Look at the task's state first.",
)
def cancel_finished(seen: Evidence) -> None:
    state = seen.task(Probe.GET_SETTLED if Probe.GET_SETTLED in seen.probes else Probe.GET).state
    if state is TaskState.CANCELED:
        raise Skip("The first task was canceled already.")
    reply = seen[Probe.CANCEL_FINISHED]
    # 0.3 says only that a cancel may not succeed (7.4), and which code to use if that is an error.
    if not (seen.interface.legacy and reply.task and reply.task.state is state):
        expect(reply, Error.TASK_NOT_CANCELABLE, sent="Canceling a finished task")


@must(
    "cancel.unknown-task",
    ("3.1.5", "8.2, 11.1.5"),
    "Canceling a task that does not exist gets TaskNotFoundError.",
    fix="Answer TaskNotFoundError.",
    needs=Needs.READ_ONLY,
)
def cancel_unknown(seen: Evidence) -> None:
    expect(seen[Probe.CANCEL_UNKNOWN], Error.TASK_NOT_FOUND, sent="Canceling an unknown task")
