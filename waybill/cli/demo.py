"""`waybill demo`."""

from typing import Annotated

import typer

from waybill.terminal import Failure, note, treat_sigterm_as_ctrl_c


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it all running, and print commands to try.")] = False,
) -> None:
    """See it work: a buyer asks two supplier agents for quotes. Needs no network or API key."""
    import asyncio

    from waybill.demo.gateway import start_gateway

    treat_sigterm_as_ctrl_c()  # The gateway must be stopped however the demo ends.
    with start_gateway() as gateway:
        note("Starting…")
        from waybill.demo.steps import run_demo  # The SDKs load while the gateway starts.

        try:
            asyncio.run(run_demo(gateway, keep=keep))
        except KeyboardInterrupt:
            raise typer.Exit(0 if keep else 130) from None
        except Failure:
            raise
        except Exception as error:
            raise Failure(f"The demo went wrong: {error!r}\nThe gateway's log:\n{gateway.log()}") from None
