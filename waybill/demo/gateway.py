"""The demo's gateway: `waybill serve` in a process of its own, on a temporary data folder."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from waybill import locations
from waybill.client import GatewayClient
from waybill.terminal import Failure


@dataclass(frozen=True)
class DemoGateway:
    process: subprocess.Popen[bytes]
    folder: Path
    url: str

    def admin(self) -> GatewayClient:
        """Waits until the gateway is ready."""
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(Failure):
                GatewayClient(self.url).get("/readyz")
                return GatewayClient(self.url, (self.folder / locations.ADMIN_KEY).read_text(encoding="utf-8").strip())
            time.sleep(0.05)
        raise Failure(f"The gateway did not start. Its log:\n{self.log()}")

    def log(self) -> str:
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")


@contextlib.contextmanager
def start_gateway(config: str = "") -> Iterator[DemoGateway]:
    """It takes none of the user's own settings, and may reach nothing but the agents that are registered."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="waybill-demo-") as folder, Path(folder, "log").open("wb") as log:
        Path(folder, "waybill.toml").write_text(config, encoding="utf-8")
        env = {name: value for name, value in os.environ.items() if not name.upper().startswith("WAYBILL_")}
        env |= {"WAYBILL_DATA_DIR": folder, "WAYBILL_EGRESS__PUBLIC": "false"}
        command = [sys.executable, "-m", "waybill", "serve", "--port", str(port)]
        with subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process:
            try:
                yield DemoGateway(process, Path(folder), f"http://127.0.0.1:{port}")
            finally:
                process.terminate()
