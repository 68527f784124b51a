"""Requests that carry no message, and so can start no work."""

import json

from conformance.evidence import Probe
from conformance.probes.session import ProbeSession, new_id
from conformance.protocol import GRPC, JSONRPC, Op


async def unknown_ids(session: ProbeSession) -> None:
    task = {"id": new_id()}
    await session.ask(Probe.CANCEL_UNKNOWN, Op.CANCEL, task)
    await session.ask(Probe.SUBSCRIBE_UNKNOWN, Op.SUBSCRIBE, task)
    config = {"taskId": task["id"], "id": new_id()}
    await session.ask(Probe.PUSH_GET_UNKNOWN, Op.PUSH_GET, config)
    await session.ask(Probe.PUSH_LIST_UNKNOWN, Op.PUSH_LIST, {"taskId": task["id"]})
    await session.ask(Probe.PUSH_DELETE_UNKNOWN, Op.PUSH_DELETE, config)
    if session.receiver:
        await session.ask(Probe.PUSH_CREATE_UNKNOWN, Op.PUSH_CREATE, session.receiver.webhook().config | config)
    await session.ask(Probe.EXTENDED_CARD, Op.EXTENDED_CARD, {})

    if session.seen.interface.binding == GRPC:
        session.omit("Protobuf itself passes over unknown fields.", Probe.UNKNOWN_FIELD)
    else:
        await session.ask(Probe.UNKNOWN_FIELD, Op.CANCEL, {**task, "fieldFromALaterVersion": True})
    headers = session.transport.declaring("urn:waybill:conformance:unknown:v1")
    await session.ask(Probe.UNKNOWN_EXTENSION, Op.GET, task, headers=headers)


async def malformed_jsonrpc(session: ProbeSession) -> None:
    if session.seen.interface.binding != JSONRPC:
        return
    get = "tasks/get" if session.seen.interface.legacy else Op.GET.value
    bodies = {
        Probe.NOT_JSON: '{"jsonrpc": "2.0", "id": 1, "method"',
        Probe.NOT_A_REQUEST: json.dumps({"jsonrpc": "2.0", "id": 1}),
        Probe.UNKNOWN_METHOD: json.dumps({"jsonrpc": "2.0", "id": 1, "method": "NoSuchMethod", "params": {}}),
        Probe.BAD_PARAMS: json.dumps({"jsonrpc": "2.0", "id": 1, "method": get, "params": {}}),
    }
    for probe, body in bodies.items():
        await session.ask(probe, Op.GET, {}, body=body.encode())


async def versions(session: ProbeSession) -> None:
    if session.seen.interface.legacy:
        return
    for probe, version in (Probe.VERSION_UNKNOWN, "99.0"), (Probe.VERSION_PATCH, "1.0.99"), (Probe.VERSION_ABSENT, ""):
        await session.ask(probe, Op.GET, {"id": new_id()}, headers={"A2A-Version": version})


async def listings(session: ProbeSession) -> None:
    if session.seen.interface.legacy:
        return
    await session.ask(Probe.LIST, Op.LIST, {"pageSize": 5})
    await session.ask(Probe.LIST_BAD_SIZE, Op.LIST, {"pageSize": -1})
