"""The HTTP client that the commands and the demo call a running gateway with."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from registry.addresses import host_of, is_loopback
from waybill import locations
from waybill.terminal import Failure, one_line

if TYPE_CHECKING:
    import ssl

    import httpx

DEFAULT_URL = "http://127.0.0.1:8700"


class Refused(Failure):
    """The gateway answered with an error status."""

    def __init__(self, message: str, status: int, *, temporary: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.temporary = temporary
        """Whether it said when to come back."""


class Unreachable(Failure):
    """The gateway did not answer, or the connection broke."""


class ConnectionLost(Unreachable):
    """The gateway was reached, and went away before it had answered in full."""


@dataclass(frozen=True)
class GatewayClient:
    """Calls the gateway. Paths start at its root, as in /api/v1/agents. Whatever goes wrong is a `Failure`."""

    url: str
    key: str | None = field(default=None, repr=False)
    read_timeout: float = 60
    """Seconds of silence after which the connection counts as broken."""
    workspace: str = ""
    """The one to act in, of several."""

    @property
    def headers(self) -> dict[str, str]:
        chosen = {"Waybill-Workspace": segment(self.workspace)} if self.workspace else {}
        return {"Authorization": f"Bearer {self.key}", **chosen} if self.key else chosen

    @property
    def may_use_proxy(self) -> bool:
        """No proxy is shown the key of a gateway on this machine."""
        return not is_loopback(host_of(self.url))

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, query=query)

    def post(self, path: str, body: Any = None) -> Any:
        return self.request("POST", path, body=body)

    def patch(self, path: str, body: Any) -> Any:
        return self.request("PATCH", path, body=body)

    def delete(self, path: str) -> Any:
        return self.request("DELETE", path)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The answer's JSON, or None if it is empty. It takes the options of `open`."""
        with self.open(method, path, **options) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise Failure(f"{self.url} did not answer with JSON. Is WAYBILL_URL a Waybill gateway?") from None

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        body: Any = None,
        content: Iterable[bytes] | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator["httpx.Response"]:
        """A successful response whose body has not been read yet, for streams and downloads.

        `body` is sent as JSON, and `content` as it is. Query values that are None are left out.
        """
        import httpx

        params = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            with (
                httpx.Client(
                    headers=self.headers,
                    timeout=httpx.Timeout(self.read_timeout, connect=10),
                    trust_env=self.may_use_proxy,
                    verify=self._tls_context(),
                ) as http,
                http.stream(
                    method, self.url + path, json=body, content=content, params=params or None, headers=headers
                ) as response,
            ):
                if not response.is_success:
                    temporary = "retry-after" in response.headers
                    raise Refused(self._explain(response), response.status_code, temporary=temporary)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                f"Cannot reach a gateway at {self.url} ({error}). Start one with `waybill serve`, or set WAYBILL_URL."
            ) from None
        except httpx.HTTPError as error:
            reason = str(error) or "no answer"
            raise ConnectionLost(f"The connection to {self.url} broke ({reason}). Try again.") from None
        except httpx.InvalidURL as error:
            raise Failure(f"Cannot call {self.url}: {error}. Check WAYBILL_URL.") from None
        except UnicodeEncodeError:
            raise Failure("An argument is not valid UTF-8 text. Check the terminal's encoding.") from None

    def _tls_context(self) -> "ssl.SSLContext":
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.url.lower().startswith("https:"):  # Reading the certificates would double a local command's time.
            context.load_default_certs()
        return context

    def _explain(self, response: "httpx.Response") -> str:
        response.read()
        try:
            answer = response.json()
            detail = answer.get("detail") or answer["error"]["message"]
        except (ValueError, AttributeError, KeyError, TypeError):
            detail = f"{self.url} answered {response.status_code} {response.reason_phrase}. Check WAYBILL_URL."
        if response.status_code == 401:
            return f"{one_line(detail)} Set WAYBILL_KEY to a key for {self.url}."
        return str(detail)


def connect() -> GatewayClient:
    """The gateway at WAYBILL_URL with WAYBILL_KEY; where they are unset, the local one with its admin key."""
    url, key = (os.environ.get(name, "").strip() for name in ("WAYBILL_URL", "WAYBILL_KEY"))
    url = url.rstrip("/")
    if not (url and key):
        folder = locations.find_data_dir()
        local = local_address(folder) or DEFAULT_URL
        url = url or local
        if url == local:  # The admin key goes to no other server.
            key = key or os.environ.get("WAYBILL_ADMIN_KEY", "").strip() or _read(folder / locations.ADMIN_KEY)
    if not _is_url(url):
        raise Failure(f"WAYBILL_URL must look like {DEFAULT_URL} or https://agents.example.com.")
    if not (key.isascii() and key.isprintable()):
        raise Failure("WAYBILL_KEY holds characters that no key has. Copy the key again.")
    return GatewayClient(url, key or None)


def local_address(data_dir: Path) -> str:
    """The URL of the server that last started on the folder. Empty if none has."""
    return _read(data_dir / locations.ADDRESS)


def segment(text: str) -> str:
    """A name or id that the user typed, as one segment of a path."""
    if not text.strip(". "):
        raise Failure(f"{text!r} is not a name or an id.")
    return quote(text.strip(), safe="", errors="replace")


def task_path(task_id: str, *rest: str) -> str:
    return "/".join(["/api/v1/tasks", segment(task_id), *rest])


def file_path_in(url: str | None) -> str | None:
    """The path at which to ask the gateway for the upload or the relayed file that a URL names, if it names one."""
    from gateway.rules.file_urls import own_path

    try:
        return own_path(urlsplit(url or "").path)
    except ValueError:
        return None


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and "@" not in url.netloc
    except ValueError:
        return False


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}. Set WAYBILL_URL and WAYBILL_KEY instead.") from None
