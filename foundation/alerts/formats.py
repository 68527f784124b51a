"""An alert, and the request that carries it: as a Standard Webhook, or as a Slack message."""

import base64
import hmac
import html
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from foundation.alerts.settings import AlertSettings, AlertType, signing_key
from foundation.times import to_time

_DETAIL_CHARACTERS = 500  # A Slack block holds 3,000, and escaping can make five of one.


class Alert(BaseModel):
    """Its JSON is part of the stored format."""

    type: AlertType
    subject: str
    """The id of the task or agent, or a workspace. A receiver gets the alerts about one subject in order."""
    summary: str
    """One sentence in the gateway's own words."""
    detail: str = ""
    """It may quote an agent or a caller."""
    page: str
    """Its path in the console."""
    facts: dict[str, Any]


class RaisedAlert(NamedTuple):
    id: str
    raised_at: int
    alert: Alert


def write_request(
    receiver: AlertSettings, raised: RaisedAlert, base_url: str, now: int
) -> tuple[dict[str, str], bytes]:
    """The headers and the body. `now` is in seconds."""
    alert, headers = raised.alert, {"Content-Type": "application/json"}
    link, detail = f"{base_url}/console{alert.page}", _shortened(alert.detail)
    if receiver.format == "slack":
        return headers, to_json(_slack_message(alert.summary, detail, link))
    data = {"summary": alert.summary, "detail": detail, "url": link, **alert.facts}
    body = to_json({"type": alert.type, "timestamp": to_time(raised.raised_at), "data": data})
    headers |= {"webhook-id": raised.id, "webhook-timestamp": str(now)}
    if receiver.secret:
        digest = hmac.digest(signing_key(receiver.secret), f"{raised.id}.{now}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
    return headers, body


def _slack_message(summary: str, detail: str, link: str) -> dict[str, Any]:
    """The detail is only in a plain-text block, where it can neither mention anybody nor link anywhere."""
    text = f"{_escaped(summary)} <{_escaped(link)}|Open in the console>"
    blocks = [{"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}]
    if detail:
        blocks.append({"type": "section", "text": {"type": "plain_text", "text": _escaped(detail), "emoji": False}})
    return {"text": text, "blocks": blocks, "unfurl_links": False}


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _shortened(text: str) -> str:
    return text if len(text) <= _DETAIL_CHARACTERS else text[: _DETAIL_CHARACTERS - 1] + "…"
