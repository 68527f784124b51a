"""A completion as OpenAI writes it, whole or in chunks. No I/O."""

import time
from typing import Any

from pydantic_core import to_json

from a2a_wire.server.sse import frame
from adapters.completions.completion import ChatCompletion


class ReplyWriter:
    def __init__(self, completion: ChatCompletion, reply_id: str, model: str) -> None:
        self._completion = completion
        self._head = {"id": f"chatcmpl-{reply_id}", "created": int(time.time()), "model": model}
        self._role = {"role": "assistant"}

    def whole(self) -> bytes:
        message = {"role": "assistant", "content": self._completion.content.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        fields = {"choices": [choice], "usage": self._usage(), "waybill": self._completion.facts}
        return to_json({**self._head, "object": "chat.completion", **fields})

    def piece(self, text: str) -> bytes:
        delta, self._role = self._role | {"content": text}, {}
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": None}])

    def ending(self, *, include_usage: bool) -> bytes:
        last = self._chunk(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}], waybill=self._completion.facts)
        return last + (self._chunk(choices=[], usage=self._usage()) if include_usage else b"") + frame(b"[DONE]")

    def _chunk(self, **fields: Any) -> bytes:
        return frame(to_json({**self._head, "object": "chat.completion.chunk", **fields}))

    def _usage(self) -> dict[str, int]:
        """An agent reports one total."""
        tokens = self._completion.tokens
        return {"prompt_tokens": 0, "completion_tokens": tokens, "total_tokens": tokens}
