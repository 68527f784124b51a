"""Makes an agent's text fit for a report: no credential, no control character, no great length."""

import json
import re
from typing import Final
from urllib.parse import quote

HIDDEN: Final = "[hidden]"
_UNPRINTABLE: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Secrets:
    def __init__(self) -> None:
        self._spellings: set[str] = set()

    def add(self, value: str) -> None:
        """Remembers a header's value. Of `Bearer abc`, an agent may echo `abc` alone, and may escape it."""
        token = value.strip().rpartition(" ")[2]
        if len(token) > 3:  # Anything shorter is found in every text.
            escaped = json.dumps(token)[1:-1]
            self._spellings |= {token, escaped, escaped.replace("/", "\\/"), quote(token, safe="")}

    def clean(self, text: str, limit: int = 600) -> str:
        # Hide first: cutting first could leave the start of a secret behind.
        for spelling in sorted(self._spellings, key=len, reverse=True):
            text = text.replace(spelling, HIDDEN)
        if len(text) > limit:
            text = f"{text[: limit * 2 // 3]} … {text[-(limit // 3) :]}"
        return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
