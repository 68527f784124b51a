"""The server's log, on standard error."""

import logging
import time

from waybill.cli.output import safe

_OURS = ("a2a_wire", "adapters", "conformance", "foundation", "gateway", "registry", "waybill")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Later lines are indented, so that text from a caller or an agent cannot pass for a record of its own."""
        return safe(super().format(record)).replace("\n", "\n    ")


def configure_logs(level: str) -> None:
    """`level` applies to Waybill's own records. Libraries stay at warnings: below that they log URLs and headers."""
    formatter = _Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in _OURS:
        logging.getLogger(name).setLevel(level.upper())
