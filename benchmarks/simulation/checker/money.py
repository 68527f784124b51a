"""What is charged, and to whom."""

from collections.abc import Iterator

from benchmarks.simulation.checker.story import SECOND, LegStory, Story, did_nothing, in_force


def sums_agree(story: Story) -> Iterator[str]:
    legs = [leg for each in (story, *story.below) for leg in each.legs]
    owed = sum(map(_cost, legs)), sum(leg.stored.get("tokens", 0) for leg in legs)
    charged = sum(charge.usd for charge in story.task.charges), sum(charge.tokens for charge in story.task.charges)
    if charged != owed:
        yield f"The task has been charged {charged}, and the legs in and below it cost {owed}."


def legs_are_charged(story: Story) -> Iterator[str]:
    """A leg costs what its agent has reported, or else its price if the message may have arrived, or else nothing."""
    for leg in story.legs:
        if not leg.agent:
            continue
        cost, job = _cost(leg), leg.jobs[-1] if leg.jobs else None
        if "usd" in leg.stored:
            allowed = {cost} if job and cost <= (job.usd or 0) else set()
        else:
            prices = {each.price for each in story.settings(leg.agent, story.task.requests[0].at, leg.began)}
            may_have_arrived = not all(map(did_nothing, leg.sends))
            may_have_arrived |= "refused the message" in leg.left_because
            allowed = prices if may_have_arrived else {0} | prices if _may_seem_sent(story, leg) else {0}
        if job and job.usd is not None and job is story.closing_job:
            allowed = {job.usd}
        if cost not in allowed:
            yield f"The leg at {leg.agent} was charged {cost}, and not one of {allowed}."


def _may_seem_sent(story: Story, leg: LegStory) -> bool:
    """It was stored as sent, and then its node died, or the task left the leg before the attempt had failed."""
    if story.had_mishap("crash", "freeze"):
        return True
    if any(call.message and abs(call.at - leg.ended) < SECOND for call in story.lacking_tokens):
        return True
    gave_up = "cannot be reached" in leg.left_because
    return not gave_up and any(not send.replied or send.replied > leg.ended - SECOND for send in leg.sends)


def budgets_hold(story: Story) -> Iterator[str]:
    """No price is taken that the budget does not cover. A report may pass it, and then the work ends."""
    task, usd, tokens = story.task, 0, 0
    if task.budgets[-1].usd is None and task.budgets[-1].tokens is None:
        return
    for charge in task.charges:
        usd, tokens = usd + charge.usd, tokens + charge.tokens
        budget = in_force(task.budgets, charge.at, charge.at)[0]
        is_over = (budget.usd is not None and usd > budget.usd) or (
            budget.tokens is not None and tokens > budget.tokens
        )
        if is_over and charge.is_price and charge.usd:
            yield f"A price of {charge.usd} took the spending to {usd}, past {budget}."
        elif is_over and not charge.is_price and story.ended_at > charge.at:
            line = [*story.ancestors, story]
            if not any(each.kind == "end" and each.at <= charge.at for one in line for each in one.task.requests):
                yield f"The spending passed {budget}, and the task went on."


def roots_workspace_pays(story: Story) -> Iterator[str]:
    """It pays what each task's own legs cost, and counts the task once if an agent may have been given it."""
    charges = [charge for charge in story.world.month if charge.task_id == story.task.id]
    if not (*story.ancestors, story)[0].task.workspace:
        if charges:
            yield "A workspace has been charged for a task whose root is in none."
        return
    if (usd := sum(charge.usd for charge in charges)) != (owed := sum(map(_cost, story.legs))):
        yield f"The workspace has been charged {usd}, and the task's legs cost {owed}."
    if not all(map(did_nothing, story.sends)):
        allowed = {1}
    else:
        allowed = {0, 1} if story.sends or any(_may_seem_sent(story, leg) for leg in story.legs) else {0}
    if (count := sum(charge.tasks for charge in charges)) not in allowed:
        yield f"The task counts {count} times against its workspace's month."


def months_hold(story: Story) -> Iterator[str]:
    """No price is taken, and no task counted, that the month does not cover."""
    world, usd, tasks = story.world, 0, 0
    for charge in world.month:
        usd, tasks = usd + charge.usd, tasks + charge.tasks
        is_over = (charge.usd and usd > world.monthly_usd) or (charge.tasks and tasks > world.monthly_tasks)
        if is_over and charge.is_price and charge.task_id == story.task.id:
            yield f"It took its workspace's month to {usd} in {tasks} tasks, past the limit."


def _cost(leg: LegStory) -> int:
    return int(leg.stored["usd"] if "usd" in leg.stored else leg.stored.get("price", 0))
