"""An OTLP collector on loopback."""

from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span as WireSpan
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.support.scripted_agent import Head, ScriptedAgent
from tests.support.waiting import wait_for


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    name: str
    kind: str
    failed: bool
    attributes: dict
    service: str


class Collector(ScriptedAgent):
    def __init__(self):
        super().__init__()
        self.on("POST /v1/traces", Head(200, {"content-type": "application/x-protobuf", "content-length": "0"}))

    def spans(self):
        def plain(attributes):
            return {each.key: each.value.string_value for each in attributes}

        return [
            Span(
                *(each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)),
                span.name,
                WireSpan.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower(),
                span.status.code == Status.STATUS_CODE_ERROR,
                plain(span.attributes),
                plain(batch.resource.attributes)["service.name"],
            )
            for request in self.calls("POST /v1/traces")
            for batch in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]

    def trace(self, trace_id, count):
        def arrived():
            return len(spans := [span for span in self.spans() if span.trace == trace_id]) >= count and spans

        return wait_for(arrived, f"{count} spans")
