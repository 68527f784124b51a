"""A task's exchanges as the API shows them. The JSON of a `WireExchange` is also stored format."""

from datetime import datetime

from pydantic import Field

from foundation.api import ApiModel


class WireBody(ApiModel):
    size: int = Field(description="In bytes, as it was sent, without any compression.")
    text: str = Field("", description="The bytes as text. For gRPC, the message as JSON.")
    base64: str | None = Field(None, description="The bytes, where they are not UTF-8 text.")
    cut: bool = Field(False, description="Only its start was kept.")
    withheld: str = Field("", description="Why it was not kept. `text` then has at most the protocol's own fields.")


class WireFrame(WireBody):
    seconds: float = Field(description="From the start of the exchange.")
    repairs: list[str] = Field(default_factory=list)
    parsed: bool = Field(True, description="False for bytes after the last event that the gateway took.")
    omitted_before: int = Field(0, description="How many frames before this one were not kept.")


class WireRequest(ApiModel):
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: WireBody


class WireReply(ApiModel):
    seconds: float
    status: int | None = Field(description="Null for gRPC, which has `grpc-status` among its headers if it failed.")
    headers: list[tuple[str, str]]
    frames: list[WireFrame] = Field(description="The body, or each event of a stream.")


class WireExchange(ApiModel):
    number: int = Field(0, description="From 1 within the task. A gap stands for exchanges that are not shown.")
    agent: str
    operation: str
    version: str
    binding: str
    started_at: datetime
    expires_at: datetime
    seconds: float | None = Field(description="Null while it is open, or if its node stopped first.")
    request: WireRequest
    reply: WireReply | None
    repairs: list[str] = Field(description="Those that belong to no one frame.")
    outcome: str


class TaskWire(ApiModel):
    task_id: str
    repairs: list[str] = Field(description="Each kind of repair that the task has needed, captured or not.")
    exchanges: list[WireExchange]
    note: str = Field(description="Why there is no exchange, if there is none.")
