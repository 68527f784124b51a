"""Every manager splits its work in two and passes it down. The caller's `maxDepth` decides where that stops."""

import asyncio

import sandbox
from agents import Job, Work


def manager(of: str) -> Work:
    async def work(job: Job) -> None:
        """Delegates both halves of a job, and does a half itself if it may not."""
        done = []
        for half in (f"{job.text}.1", f"{job.text}.2"):
            reply = await job.delegate(of, half)
            # A refusal is a rejected task whose text says why, so a model could read it and carry on too.
            done.append(reply.text if reply.completed else half)
        await job.report(tokens=1000)
        await job.finish(", ".join(done))

    return work


async def intern(job: Job) -> None:
    """Does as it is asked."""
    await job.finish(job.text)


async def main() -> None:
    agents = {"director": manager(of="lead"), "lead": manager(of="writer"), "writer": manager(of="intern")}
    async with sandbox.start(**agents, intern=intern) as gateway:
        app = await gateway.caller("publisher")
        reply = await app.ask("director", "section 1", maxDepth=2, budget={"tokens": 20_000})
        print(f"Wrote {reply.text}")
        await gateway.waybill("tasks", "tree", reply.task_id)


if __name__ == "__main__":
    asyncio.run(main())
