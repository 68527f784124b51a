"""Keyed hashes of a chat's history, by which its conversation is found again. No I/O."""

import hmac

from a2a_wire.types import Part
from adapters.completions.request import ChatRequest, ChatTurn


class Fingerprints:
    """They differ for each caller and agent. White space and system prompts count only in `exact`."""

    def __init__(self, key: bytes, caller_id: str, agent_id: str, request: ChatRequest, idempotency_key: str) -> None:
        self._hash = hmac.new(key, digestmod="sha256")
        _feed(self._hash, caller_id, agent_id, request.user)
        for turn in request.earlier:
            _feed(self._hash, *_normalized(turn))
        self.earlier = self._hash.digest() if request.earlier else None
        """The history up to the last reply. `None` for a first message."""
        for turn in request.latest:
            _feed(self._hash, *_normalized(turn))
        self.asked = self._hash.digest()
        """The whole history."""
        exact = self._hash.copy()
        texts = [part.text or "" for turn in (*request.earlier, *request.latest) for part in turn.parts]
        _feed(exact, "exact", idempotency_key, request.system, *texts)
        self.exact = exact.hexdigest()
        """The same for a request and its retries."""

    def with_reply(self, text: str) -> bytes:
        """What `earlier` will be in the conversation's next request."""
        replied = self._hash.copy()
        _feed(replied, *_normalized(ChatTurn("assistant", [Part(text=text)])))
        return replied.digest()


def _normalized(turn: ChatTurn) -> list[str]:
    words = " ".join(word for part in turn.parts for word in (part.text or "").split())
    files = [part.to_json().decode() for part in turn.parts if part.text is None]
    return [turn.role, words, str(len(files)), *files]


def _feed(running: hmac.HMAC, *values: str) -> None:
    for value in values:
        data = value.encode(errors="replace")
        running.update(b"%d:" % len(data))
        running.update(data)
