"""Builds the exporter of spans, if OpenTelemetry's own variables ask for one."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 2


@contextlib.contextmanager
def open_tracer() -> Iterator["Tracer | None"]:
    """A platform may set these variables for every program that it runs, so a fault in them stops no start."""
    provider = None
    try:
        provider = _provider() if _is_wanted() else None
    except ImportError:
        log.warning("No spans are exported. That needs the otel extra. Install Waybill again with `[otel]`.")
    except ValueError as error:
        log.warning("No spans are exported. %s", error)
    if provider is None:
        yield None
        return
    try:
        yield provider.get_tracer("waybill", version("a2a-waybill"))
    finally:
        flush = threading.Thread(target=provider.shutdown, daemon=True)  # A collector that is down must delay no stop.
        flush.start()
        flush.join(_FLUSH_SECONDS)


def _is_wanted() -> bool:
    exporter = _variable("TRACES_EXPORTER")
    if _variable("SDK_DISABLED") == "true" or exporter == "none":
        return False
    return bool(exporter or _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT"))


def _provider() -> "TracerProvider":
    """It is not made the global provider: libraries would add spans of their own, with arguments and error texts."""
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL")
    if _variable("TRACES_EXPORTER") not in ("", "otlp") or protocol not in ("", "http/protobuf"):
        raise ValueError(
            "Set OTEL_TRACES_EXPORTER=otlp and OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, "
            "and give the collector's HTTP port, which is usually 4318."
        )

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "waybill", "service.version": version("a2a-waybill")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
