"""Listing tasks, which only 1.0 has."""

from itertools import pairwise

from conformance.checks.check import Needs, expect, expect_success, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.exchange import ProbeExchange
from conformance.protocol import JSONRPC, REST, Error, Op
from conformance.views import at, text_at


def _pages(seen: Evidence) -> list[ProbeExchange]:
    if pages := [each for each in seen.log if each.call.op is Op.LIST and each.results]:
        return pages
    raise Skip(f"ListTasks got {seen[Probe.LIST].summary}.")


def _page(seen: Evidence, probe: Probe) -> ProbeExchange:
    _pages(seen)
    expect_success(seen[probe])
    return seen[probe]


def _ids(page: ProbeExchange) -> list[str]:
    return [task.task_id for task in page.events]


@must(
    "list.fields",
    ("3.1.4", None),
    "A page always has tasks, nextPageToken, pageSize and totalSize.",
    fix='Write the four fields even when they are empty; the last page\'s nextPageToken is "".',
    needs=Needs.READ_ONLY,
    bindings=(JSONRPC, REST),
)
def fields(seen: Evidence) -> None:
    for page in _pages(seen):
        for name in ("tasks", "nextPageToken", "pageSize", "totalSize"):
            require(at(page.result, name) is not None, f"The page has no {name}.", page)


@must(
    "list.own-tasks",
    ("3.1.4", None),
    "A caller's tasks are in the caller's listing.",
    fix="List every stored task that the caller may see.",
)
def own_tasks(seen: Evidence) -> None:
    page, task = _page(seen, Probe.LIST_CONTEXT), seen.task(Probe.GET)
    require(task.task_id in _ids(page), f"Task {task.task_id!r} is missing from its context's listing.", page)


@must(
    "list.filters",
    ("3.1.4", None),
    "A listing keeps to its filters: context, state and time.",
    fix="Apply contextId, status and statusTimestampAfter.",
)
def filters(seen: Evidence) -> None:
    page = _page(seen, Probe.LIST_CONTEXT)
    for task in page.events:
        require(task.context_id == page.call.params["contextId"], "A task of another context is listed.", page)
    page = _page(seen, Probe.LIST_STATUS)
    for task in page.events:
        require(task.state == page.call.params["status"], f"A task that is {task.state_word} is listed.", page)
    page = _page(seen, Probe.LIST_FUTURE)
    require(not any(task.timestamp for task in page.events), "A task is listed as updated after the year 2200.", page)


@must(
    "list.order",
    ("3.1.4", None),
    "Tasks are listed with the most recently updated first.",
    fix="Sort by the status timestamp, descending.",
)
def order(seen: Evidence) -> None:
    stamps = [(page, [task.timestamp for task in page.events if task.timestamp]) for page in _pages(seen)]
    for page, times in seen.some((pair for pair in stamps if len(pair[1]) > 1), "No page had two dated tasks."):
        require(all(a >= b for a, b in pairwise(times)), "An older task comes before a newer one.", page)


@must(
    "list.paging",
    ("3.1.4", None),
    "Pages keep to their size, follow one another by token without gap or overlap, and end with an empty token.",
    fix='Return at most pageSize tasks and a cursor to the rest; on the last page, return "".',
)
def paging(seen: Evidence) -> None:
    whole = _ids(_page(seen, Probe.LIST_CONTEXT))
    if len(whole) != 2:
        raise Skip("The context did not hold exactly the suite's two tasks.")
    first = _page(seen, Probe.LIST_FIRST_PAGE)
    require(len(first.events) <= 1, f"A pageSize of 1 gave {len(first.events)} tasks.", first)
    require(text_at(first.result, "nextPageToken"), "There is another task, but no nextPageToken.", first)
    second = _page(seen, Probe.LIST_NEXT_PAGE)
    require(sorted(_ids(first) + _ids(second)) == sorted(whole), "The two pages do not add up to the list.", second)
    require(not text_at(second.result, "nextPageToken"), "The last page has a nextPageToken.", second)


@must(
    "list.artifacts",
    ("3.1.4", None),
    "A listed task has an artifacts field only with includeArtifacts.",
    fix="Leave the field out altogether unless includeArtifacts is true.",
)
def artifacts(seen: Evidence) -> None:
    for page in seen.some((page for page in _pages(seen) if page.events), "No task was listed."):
        for task in page.events:
            present = isinstance(task.body, dict) and "artifacts" in task.body
            require(page.call.params.get("includeArtifacts") or not present, "Artifacts came unasked.", page)


@should(
    "list.artifacts-included",
    ("3.1.4", None),
    "With includeArtifacts, a listed task has its artifacts.",
    fix="Fill the artifacts field when includeArtifacts is true.",
)
def artifacts_included(seen: Evidence) -> None:
    stored, page = seen.task(Probe.GET), _page(seen, Probe.LIST_ARTIFACTS)
    listed = [task for task in page.events if task.task_id == stored.task_id and stored.artifacts]
    for task in seen.some(listed, "No listed task had an artifact."):
        require(task.artifacts, "The artifacts were asked for, and are missing.", page)


@must(
    "list.validation",
    ("3.3.2", None),
    "A negative page size is refused as invalid.",
    fix="Accept a pageSize from 1 to 100 only.",
    needs=Needs.READ_ONLY,
)
def validation(seen: Evidence) -> None:
    _pages(seen)
    expect(seen[Probe.LIST_BAD_SIZE], Error.INVALID_PARAMS, Error.INVALID_REQUEST, sent="A pageSize of -1")
