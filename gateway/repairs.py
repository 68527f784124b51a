"""Each kind of repair, in words: what the agent did, and what the gateway made of it."""

from typing import Final

REPAIRS: Final = {
    "framing": "A reply or a stream was not framed as its binding and its method require.",
    "chatter": "A stream had `[DONE]`, or a ping as an event, which was passed over.",
    "encoding": "JSON had a byte order mark, a raw line break or half a surrogate pair, or was serialised twice.",
    "envelope": "A JSON-RPC envelope was missing, was unexpected, or had extra fields.",
    "wrapper": "An event did not say what kind it is, or was wrapped twice.",
    "field_name": "A field had another name or letter case than the protocol's.",
    "enum": "A state or a role was missing, or was spelled in another way.",
    "shape": "A part, a message, a status or a list had another shape than this version's.",
    "null": "A field was null, and was read as absent.",
    "empty": "A message had no parts, or an unset field was written as empty.",
    "scalar": "A number stood for an id, or a string for a boolean.",
    "timestamp": "A time was not ISO 8601 in UTC.",
    "base64": "A file's bytes were not standard base64.",
    "missing_id": "An id was missing, so the gateway made one.",
    "no_task_first": "The stream opened with an update, where a Task must come first.",
    "task_id_changed": "The agent gave the task another id in a later turn.",
    "append_to_nothing": "A chunk was appended to an artifact that had not been sent, so it began one.",
    "message_in_task": "A bare Message came within a task, where an update is due. It was kept as a `working` status.",
    "message_in_chunks": "The reply came as a message per token, and the task closed without it. They were joined.",
    "several_messages": "Several messages came as one direct reply, and were joined.",
    "context_refused": "The agent refused a contextId that it had not made, so the message was sent again without.",
    "cannot_stream": "The card declares streaming, but the agent refused it, so the gateway polled.",
    "stream_ended_early": "The stream ended before the task did, so the gateway asked again.",
    "stream_broke": "The stream's connection broke, so the gateway asked again.",
    "error_in_stream": "The stream ended with an error, so the gateway asked for the task.",
    "task_found_again": "The agent said that it had no such task, and had it when it was asked again.",
}
