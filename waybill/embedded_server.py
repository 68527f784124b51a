"""uvicorn's server, for a program that has more to stop than it."""

import contextlib
from collections.abc import Iterator

import uvicorn


class EmbeddedServer(uvicorn.Server):
    """Leaves signals to its owner. uvicorn's own handlers would stop listening, and cut streams, at once."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
