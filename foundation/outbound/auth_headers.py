"""Builds a credential's headers and query parameters, fetching a token where one is needed."""

import asyncio
import base64
import operator
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, AnyStr

from yarl import URL

from foundation.credentials import STARS, Aws, Credential
from foundation.outbound.token_command import run_for_token
from foundation.outbound.token_endpoint import Granted, NoToken, Request, TokenEndpoint

if TYPE_CHECKING:
    from foundation.outbound.aws import AwsSigner

_SECONDS_AFTER_FAILURE = 1
SHORTEST_CONCEALED = 6  # Redacting a shorter secret would garble ordinary words, and so reveal it.
PREFIX_LENGTH = 12


class AuthHeaders:
    def __init__(self, credential: Credential, request: Request) -> None:
        self.query: dict[str, str] = {}
        self._headers: dict[str, str] = {}
        self._aws = credential.aws
        self._signer: AwsSigner | None = None
        self._get_token: Callable[[], Awaitable[Granted]] | None = None
        self._no_token = (
            "no token from `auth.command`" if credential.command else "no OAuth token from the token endpoint"
        )
        self._fetching = asyncio.Lock()
        self._renew_at = 0.0
        self._failure = (0.0, "")
        self._secrets: list[str] = []
        self._tokens: deque[str] = deque(maxlen=2)  # A stream may still be open under the one before.
        if key := credential.api_key:
            name, value = key.name or "X-API-Key", key.value.get_secret_value()
            self._secrets += [value, URL.build(query={"": value}).raw_query_string[1:]]
            if key.location == "query":
                self.query[name] = value
            elif key.location == "cookie":
                self._headers["Cookie"] = f"{name}={value}"
            else:
                self._headers[name] = value
        if credential.bearer:
            self._secrets.append(token := credential.bearer.get_secret_value())
            self._headers["Authorization"] = f"Bearer {token}"
        if credential.basic:
            password = credential.basic.password.get_secret_value()
            pair = base64.b64encode(f"{credential.basic.username}:{password}".encode()).decode()
            self._secrets += [password, pair]
            self._headers["Authorization"] = f"Basic {pair}"
        if oauth := credential.oauth:
            self._get_token = partial(
                TokenEndpoint(oauth, request).ask,
                grant_type="client_credentials",
                scope=" ".join(oauth.scopes or ()),
                audience=oauth.audience,
                resource=oauth.resource,
            )
        if credential.command:
            self._get_token = partial(run_for_token, credential.command)

    async def headers(self) -> Mapping[str, str]:
        """Raises `ConnectionRefusedError` if no token can be fetched. Concurrent callers share one fetch."""
        if self._get_token and time.monotonic() >= self._renew_at:
            async with self._fetching:
                if time.monotonic() >= self._renew_at:
                    await self._renew(self._get_token)
        return self._headers

    @property
    def signs(self) -> bool:
        """Whether each request needs a `signature` too."""
        return self._aws is not None

    async def signature(self, method: str, url: URL, body: bytes | None) -> Mapping[str, str]:
        """Raises `ConnectionRefusedError` if there is nothing to sign with."""
        assert self._aws is not None
        self._signer = self._signer or await asyncio.to_thread(_signer, self._aws)
        return await self._signer.headers(method, url, body)

    def forget(self, refused: str | None) -> bool:
        """Drops the token, unless the `Authorization` that was refused has already been replaced."""
        if refused in (None, self._headers.get("Authorization")):
            self._renew_at = 0
        return self._get_token is not None

    @property
    def secrets(self) -> tuple[str, ...]:
        return *self._secrets, *self._tokens, *(self._signer.session_tokens if self._signer else ())

    async def _renew(self, get_token: Callable[[], Awaitable[Granted]]) -> None:
        if time.monotonic() >= self._failure[0]:
            try:
                granted = await get_token()
            except NoToken as error:
                self._failure = time.monotonic() + _SECONDS_AFTER_FAILURE, str(error)
            else:
                self._renew_at = time.monotonic() + granted.usable_seconds
                self._headers["Authorization"] = f"Bearer {granted.access_token}"
                self._tokens.append(granted.access_token)
                return
        raise ConnectionRefusedError(f"The gateway got {self._no_token}: {self._failure[1]}")


def _signer(settings: Aws) -> "AwsSigner":
    try:
        from foundation.outbound.aws import AwsSigner
    except ModuleNotFoundError:
        raise ConnectionRefusedError("`auth.aws` needs the aws extra. Install Waybill again with `[aws]`.") from None
    return AwsSigner(settings)


def conceal(text: str, secrets: Iterable[str]) -> str:
    """Replaces each secret in `text` with stars, even one that was truncated."""
    for secret in secrets:
        if len(secret) >= SHORTEST_CONCEALED:
            opening, rest = secret[:PREFIX_LENGTH], secret[PREFIX_LENGTH:]
            before, *afters = text.split(opening)
            text = STARS.join([before, *(after[common_prefix_length(after, rest) :] for after in afters)])
    return text


def common_prefix_length(one: AnyStr, other: AnyStr) -> int:
    """The length of the prefix that two strings share."""
    return sum(takewhile(bool, map(operator.eq, one, other)))
