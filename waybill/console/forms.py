"""Reads a posted form, once it is known to come from one of the console's own pages."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request

from foundation.api import Problem
from foundation.api_routes import Api
from foundation.fair_share import Claim

MOST_FILES = 20
_MOST_FIELDS = 1100  # A key may name 1,000 agents.


class Caution(Problem):
    """The act would break something. The page offers to send the same form again, with `confirmed`."""

    def __init__(self, warning: str, button: str) -> None:
        super().__init__(409, warning, confirm=button)


def is_from_elsewhere(headers: Mapping[str, str], base_url: str) -> bool:
    """Browsers send `Sec-Fetch-Site` over HTTPS and on loopback, and `Origin` with every form."""
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] not in (urlsplit(base_url).netloc, headers.get("host"))


def whole_number(text: str) -> int | None:
    """`None` for anything but a few digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 12 else None


async def read_form(request: Request, api: Api, room: Claim) -> FormData:
    limited = await api.limited(request, room)
    try:
        return await limited.form(max_files=MOST_FILES, max_fields=_MOST_FIELDS, max_part_size=api.max_body())
    except HTTPException as error:
        raise Problem(400, f"The form cannot be read: {error.detail}") from None
    except ValueError:
        raise Problem(400, "The form cannot be read. Reload the page and send it again.") from None
