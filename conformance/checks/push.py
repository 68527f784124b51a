"""Push notifications and their configs."""

from conformance.checks.capabilities import PUSH_ON_UNKNOWN_TASK, only_if
from conformance.checks.check import Fail, Needs, expect, expect_success, must, require
from conformance.clients import host_of, is_private
from conformance.evidence import Evidence, Probe, ProbeWebhook, Skip
from conformance.exchange import ProbeExchange, WireTranscript
from conformance.protocol import Error, Op, WireFormat
from conformance.shapes import violations
from conformance.views import event_in, push_config_in, push_configs_in


def _while_open(seen: Evidence, probe: Probe) -> ProbeExchange:
    """The probe's reply. Skips if the task had ended by then, since its configs may be deleted with it."""
    reply = seen[probe]
    seen.skip_if_optional(reply)
    if seen.task(Probe.GET_BEFORE_CANCEL).finished:
        raise Skip("The task ended too soon. Give the scenario a `long` prompt.")
    return reply


def _deliveries(seen: Evidence) -> list[tuple[ProbeWebhook, WireTranscript]]:
    found = [(webhook, delivery) for webhook in seen.webhooks for delivery in webhook.deliveries]
    return seen.some(found, seen.omitted.get(Probe.PUSH_KEEP, "No notification arrived."))


@must(
    "push.create",
    ("3.1.7", "7.5"),
    "Creating a config returns it, with an id.",
    fix="Store the config and return it with its id and URL.",
)
def create(seen: Evidence) -> None:
    reply = _while_open(seen, Probe.PUSH_CREATE)
    # The spec names no error for refusing a private address, so there even an internal one may be a refusal.
    if not reply.accepted and (not reply.crashed or is_private(host_of(reply.call.params["url"]))):
        raise Skip(f"The agent refused the suite's webhook, as it may: it got {reply.summary}.")
    expect_success(reply)
    config = push_config_in(reply.result)
    require(config.id or seen.interface.legacy, "The config has no id.", reply)
    require(config.url == reply.call.params["url"], "The config has another URL.", reply)


@must("push.get", ("3.1.8", "7.6"), "A config can be read back.", fix="Keep the config until the task ends.")
def get(seen: Evidence) -> None:
    reply = _while_open(seen, Probe.PUSH_GET)
    expect_success(reply)
    url = seen[Probe.PUSH_CREATE].call.params["url"]
    require(push_config_in(reply.result).url == url, "The config does not have the URL that was set.", reply)


@must("push.list", ("3.1.9", "7.7"), "A task's configs are all listed.", fix="Return every config of the task.")
def listed(seen: Evidence) -> None:
    reply = _while_open(seen, Probe.PUSH_LIST)
    expect_success(reply)
    urls = [config.url for config in push_configs_in(reply.result)]
    require(seen[Probe.PUSH_CREATE].call.params["url"] in urls, "The new config is not listed.", reply)


@must(
    "push.delete",
    ("3.1.8, 3.1.10", "7.8"),
    "A deleted config is gone; in 1.0, asking for it gets TaskNotFoundError.",
    fix="Remove the config, and answer TaskNotFoundError for one that does not exist.",
)
def delete(seen: Evidence) -> None:
    expect_success(_while_open(seen, Probe.PUSH_DELETE))
    after = seen[Probe.PUSH_GET_DELETED]
    require(not after.accepted, "The config is still there.", after)
    if not seen.interface.legacy:
        expect(after, Error.TASK_NOT_FOUND)


@must(
    "push.delete-twice",
    ("3.1.10", None),
    "Deleting a config again has the same effect as deleting it once.",
    fix="Leave a config that is already gone as it is. The reply may be a success or TaskNotFoundError.",
)
def delete_twice(seen: Evidence) -> None:
    once, twice = seen[Probe.PUSH_GET_DELETED], _while_open(seen, Probe.PUSH_GET_DELETED_AGAIN)
    detail = f"Asking for the config got {once.summary} after one deletion, and {twice.summary} after two."
    require(once.accepted == twice.accepted, detail, twice)


@must(
    "push.unknown-task",
    ("3.1.7", None),
    "Config operations on a task that does not exist get TaskNotFoundError.",
    fix="Look the task up first, in all four operations.",
    needs=Needs.READ_ONLY,
)
def unknown_task(seen: Evidence) -> None:
    only_if(seen.card.capabilities.push_notifications, True, "push notifications")
    for each in seen.any_of(*PUSH_ON_UNKNOWN_TASK):
        # The agent may look at the URL first, and refuse it with any error.
        if each.call.op is not Op.PUSH_CREATE or each.accepted:
            expect(each, Error.TASK_NOT_FOUND, sent=f"{each.call.op} for an unknown task")


@must(
    "push.delivery",
    ("4.3.3", "7.5"),
    "Each webhook is called when its task changes.",
    fix="Post updates to every config, sent with the message or later. If they are only slow, raise --grace.",
)
def delivery(seen: Evidence) -> None:
    due = (webhook for webhook in seen.webhooks if webhook.due)
    for webhook in seen.some(due, seen.omitted.get(Probe.PUSH_KEEP, "No task changed while it had a webhook.")):
        if is_private(host_of(webhook.url)) and not any(each.deliveries for each in seen.webhooks):
            raise Skip("Nothing reached the private webhook, which an agent should refuse to call. Pass --webhook-url.")
        setup = next(each for each in seen.log if webhook.url in each.request)
        require(webhook.deliveries, f"Nothing reached {webhook.url} within {seen.options.grace:g} s.", setup)


@must(
    "push.payload",
    ("4.3.3", None),
    "A notification is one StreamResponse about the task, in JSON.",
    fix='Post {"statusUpdate": …} or another single stream event, as application/a2a+json.',
)
def payload(seen: Evidence) -> None:
    for webhook, posted in _deliveries(seen):
        frame = posted.frames[0]
        require(not frame.problem, f"The parser cannot read the notification ({frame.problem}).", posted)
        json_types = ("application/a2a+json", "application/json")
        require(posted.media_type in json_types, f"Content-Type is {posted.media_type or 'missing'}.", posted)
        for violation in violations(WireFormat.V1, Op.STREAM, frame.json):
            raise Fail(f"In the notification, {violation.text}.", posted)
        event = event_in(frame.json)
        require(event and event.task_id in ("", webhook.task_id), "The notification is about another task.", posted)


@must(
    "push.authentication",
    ("4.3.3, 13.2", None),
    "A notification carries the credentials from its config.",
    fix="Send Authorization, made of the config's authentication scheme and credentials.",
)
def authentication(seen: Evidence) -> None:
    for webhook, posted in _deliveries(seen):
        scheme, _, credential = posted.headers.get("authorization", "").partition(" ")
        right = scheme.lower() == "bearer" and credential == webhook.credential
        require(right, f"The Authorization header is {'wrong' if scheme else 'missing'}.", posted)


@must(
    "push.stops",
    ("3.1.10", None),
    "A deleted webhook is not called again.",
    fix="Read the task's configs afresh for each notification.",
)
def stops(seen: Evidence) -> None:
    _while_open(seen, Probe.PUSH_KEEP)
    task_id = seen.task(Probe.GET_BEFORE_CANCEL).task_id
    if seen.deleted_webhook is None or not any(hook.task_id == task_id for hook, _ in _deliveries(seen)):
        raise Skip("No notification was sent after the deletion.")
    for posted in seen.deleted_webhook.deliveries:
        # Earlier updates may have been on their way already. The end came after the deletion.
        event = event_in(posted.frames[0].json)
        require(not (event and event.finished), "The deleted webhook was told of the task's end.", posted)
