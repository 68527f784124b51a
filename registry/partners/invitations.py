"""What passes between two gateways as they pair: the code that a person carries, and its exchange for a key."""

import base64
import contextlib
import re
import zlib
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, StringConstraints

from agent_cards.keys import read_keys
from foundation.api import ApiModel, Line
from foundation.credentials import REVEAL, Tls, Token
from registry.fields import Url
from registry.settings import Jwk
from registry.succession import public_jwk

CODE_PREFIX = "wbi_"
REDEEM_PATH = "/api/v1/invitations/redeem"
CODE_GONE = "The code has been used, has expired or was withdrawn. Ask for a new one."


def _base_url(url: str) -> str:
    if "?" in url:
        raise ValueError("must be a gateway's public URL, with no query")
    return url.rstrip("/")


def _public_key(jwk: Jwk) -> Jwk:
    return public_jwk(read_keys(jwk)[0])


def _certificates(text: str) -> str:
    """Only the certificates of a PEM file, so that a private key beside them never travels."""
    found = re.findall(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", text)
    pem = "".join(each.replace("\r", "") + "\n" for each in found)
    try:
        return Tls(ca=pem).ca or ""
    except ValueError:
        raise ValueError("must be the text of a CA's certificate in PEM form") from None


def _checksum(document: bytes) -> bytes:
    return zlib.crc32(document).to_bytes(4)


GatewayUrl = Annotated[Url, AfterValidator(_base_url)]
PublicKey = Annotated[Jwk, AfterValidator(_public_key)]
Authority = Annotated[str, StringConstraints(max_length=16384), AfterValidator(_certificates)]


class _BetweenGateways(ApiModel):
    model_config = ConfigDict(extra="ignore")  # The other one may be of a later release.


class Invitation(_BetweenGateways):
    """What a code holds."""

    url: GatewayUrl
    secret: Token
    signing_key: PublicKey
    ca: Authority | None = None

    def to_code(self) -> str:
        document = self.model_dump_json(context=REVEAL, exclude_none=True).encode()
        return CODE_PREFIX + base64.urlsafe_b64encode(_checksum(document) + document).decode().rstrip("=")

    @classmethod
    def from_code(cls, code: str) -> Self:
        """Takes a code as mail leaves it, broken into lines or in quotes. Raises ValueError, without quoting it."""
        text = "".join(code.split()).strip("\ufeff\"'`")
        if not text.startswith(CODE_PREFIX):
            raise ValueError(f"This is not an invitation's code, which starts with {CODE_PREFIX}.")
        with contextlib.suppress(ValueError):
            packed = base64.urlsafe_b64decode(text.removeprefix(CODE_PREFIX) + "==")
            if packed[:4] == _checksum(packed[4:]):
                return cls.model_validate_json(packed[4:])
        raise ValueError("The code is incomplete or has been changed. Copy all of it again.")


class Redemption(_BetweenGateways):
    """What the accepting gateway sends: the code's secret, and what its statements of identity are checked by."""

    secret: Token
    url: GatewayUrl
    signing_key: PublicKey


class PartnerKey(_BetweenGateways):
    key: Line
