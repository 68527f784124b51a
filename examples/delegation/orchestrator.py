"""An orchestrator fans a question out to workers, under one budget, and accepts only claims that bring evidence."""

import asyncio

import sandbox
from agents import Job

CLAIM_WITH_EVIDENCE = {"type": "object", "required": ["claim", "evidence"]}


async def orchestrator(job: Job) -> None:
    """Splits a question between workers, and puts their findings together."""
    questions = {"logs": "What do the logs say?", "metrics": "What do the metrics say?", "guesser": "Any other cause?"}
    replies = await asyncio.gather(
        *(
            job.delegate(worker, job.text, reason=question, resultSchema=CLAIM_WITH_EVIDENCE)
            for worker, question in questions.items()
        )
    )
    findings = [finding for reply in replies if reply.completed for finding in reply.data]
    await job.report(usd=0.01, tokens=900)
    await job.finish("\n".join(f"{finding['claim']} ({finding['evidence']})" for finding in findings))


async def logs(job: Job) -> None:
    """Reads the logs."""
    await job.report(usd=0.04, tokens=5200)
    await job.finish({"claim": "The connection pool ran out.", "evidence": "checkout.log, line 4121"})


async def metrics(job: Job) -> None:
    """Reads the dashboards."""
    await job.report(usd=0.02, tokens=2100)
    await job.finish({"claim": "Traffic tripled at 09:00.", "evidence": "requests_total, 08:55 to 09:05"})


async def guesser(job: Job) -> None:
    """Makes something up."""
    await job.report(usd=0.01, tokens=400)
    await job.finish({"claim": "It was DNS."})


async def main() -> None:
    async with sandbox.start(orchestrator=orchestrator, logs=logs, metrics=metrics, guesser=guesser) as gateway:
        app = await gateway.caller("on-call")
        reply = await app.ask("orchestrator", "Why was checkout slow?", budget={"usd": 0.5, "tasks": 5})
        print(reply.text)
        await gateway.waybill("tasks", "tree", reply.task_id)


if __name__ == "__main__":
    asyncio.run(main())
