"""`waybill demo`."""

import contextlib
import signal
from typing import Annotated

import typer

from waybill.cli.output import Failure, note


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it all running, and print commands to try.")] = False,
) -> None:
    """See it work: a buyer asks two supplier agents for quotes. Needs no network or API key."""
    import asyncio

    from waybill.demo.gateway import start_gateway

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The gateway must be stopped however the demo ends.
    with start_gateway() as gateway, contextlib.suppress(*[KeyboardInterrupt] if keep else []):
        note("Starting…")
        from waybill.demo.story import tell_story  # The SDKs load while the gateway starts.

        try:
            asyncio.run(tell_story(gateway, keep=keep))
        except Failure:
            raise
        except Exception as error:
            raise Failure(f"The demo went wrong: {error!r}\nThe gateway's log:\n{gateway.log()}") from None
