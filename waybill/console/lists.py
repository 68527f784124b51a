"""What the console's lists share: links to the pages around one, and filters by date."""

import contextlib
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from waybill.console.forms import whole_number

_STEPS_BACK = 20


class PageLinks(NamedTuple):
    number: int
    previous: dict[str, object] | None
    next: dict[str, object] | None
    """Each is the query of that page, without the list's filters."""


def page_links(query: Mapping[str, str], following: str | None) -> PageLinks:
    """A cursor leads only forward, so each link carries the cursors of the last pages before it, in `back`."""
    cursor, back, page = query.get("cursor", ""), query.get("back", "").split(), query.get("page", "")
    number = (whole_number(page) or 2) if cursor else 1
    previous: dict[str, object] | None = {} if number == 2 else None
    if cursor and back:
        previous = {"cursor": back[-1], "back": " ".join(back[:-1]), "page": number - 1}
    onward = {"cursor": following, "back": " ".join([*back, cursor][-_STEPS_BACK:]).strip(), "page": number + 1}
    return PageLinks(number, previous, dict(onward) if following else None)


def through_last_day(asked: Mapping[str, str]) -> dict[str, str]:
    """The filters as the API takes them. It leaves `until` out, whereas a person's "to" takes in all of that day."""
    with contextlib.suppress(ValueError, OverflowError):  # It has a time of day, or the API will say what is wrong.
        return {**asked, "until": str(date.fromisoformat(asked["until"]) + timedelta(days=1))}
    return dict(asked)
