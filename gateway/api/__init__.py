"""The routes under /api/v1/tasks: looking at tasks and their trees, and what operators do to them."""

from foundation.api import ADMINS, APPROVERS, CALLERS, PUBLIC, PUBLISHERS, Endpoint
from foundation.audit import Audit
from foundation.database import Database
from gateway.api.actions import TaskActions
from gateway.api.queue import QueueReads
from gateway.api.reads import TaskReads
from gateway.api.teams import TeamRoutes
from gateway.api.wire import WireReads
from gateway.core import Gateway
from registry.directory import Registry


def endpoints(gateway: Gateway, database: Database, registry: Registry, audit: Audit) -> list[Endpoint]:
    reads, one = (
        TaskReads(gateway.tasks, database, gateway.feed.pages, registry, gateway.links, gateway.transfers),
        "/api/v1/tasks/{task_id}",
    )
    actions = TaskActions(gateway.tasks, reads, gateway.intake, gateway.maintenance, gateway.policies, registry, audit)
    teams = TeamRoutes(gateway.tasks, reads, gateway.waiting, gateway.tokens, database)
    wire = WireReads(gateway.tasks, database, registry, gateway.recorder, audit)
    return [
        Endpoint("GET", "/api/v1/tasks", reads.search, CALLERS),
        Endpoint("POST", "/api/v1/tasks/wait", teams.wait, CALLERS, waits=True),
        Endpoint("GET", "/api/v1/queue", QueueReads(gateway.tasks, database).show, CALLERS),
        Endpoint("GET", "/api/v1/team", teams.team, CALLERS),
        Endpoint("GET", one, reads.show, CALLERS),
        Endpoint("DELETE", one, actions.delete, CALLERS, 204),
        Endpoint("GET", f"{one}/answer/files/{{index}}", reads.answer_file, CALLERS),
        Endpoint("GET", f"{one}/events", reads.events, CALLERS),
        Endpoint("GET", f"{one}/tree", reads.tree, CALLERS),
        Endpoint("GET", f"{one}/export", reads.export, CALLERS),
        Endpoint("GET", f"{one}/wire", wire.wire, PUBLISHERS),
        Endpoint("POST", f"{one}/cancel", actions.cancel, CALLERS),
        Endpoint("POST", f"{one}/approve", actions.approve, APPROVERS),
        Endpoint("POST", f"{one}/deny", actions.deny, APPROVERS),
        Endpoint("POST", f"{one}/finish", actions.finish, APPROVERS),
        Endpoint("POST", f"{one}/take-over", actions.take_over, ADMINS),
        Endpoint("POST", f"{one}/answer", actions.answer, ADMINS),
        Endpoint("POST", f"{one}/pause", actions.pause, ADMINS),
        Endpoint("POST", f"{one}/resume", actions.resume, ADMINS),
        Endpoint("POST", f"{one}/budget", actions.shrink_budget, ADMINS),
        Endpoint("GET", "/agents/{name}/files/{task_id}/{key}", gateway.files.relayed, CALLERS),
        Endpoint("POST", "/api/v1/files", gateway.files.upload, CALLERS, 201),
        Endpoint("GET", "/api/v1/files/{id}", gateway.files.uploaded, CALLERS),
        Endpoint("GET", "/files/{task_id}/{key}/{signature}", gateway.files.linked, PUBLIC),
    ]
