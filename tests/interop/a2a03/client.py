"""A caller on a2a-sdk 0.3.26, for that SDK's own environment. Usage: client.py AGENT_URL GRPC_ADDRESS AGENT_NAME KEY

Prints, as JSON, what it saw over each binding.
"""

import asyncio
import json
import sys
import uuid

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

PARTS = [
    {"kind": "text", "text": "echo"},
    {"kind": "file", "file": {"bytes": "AP8+/w==", "name": "a.bin", "mimeType": "application/octet-stream"}},
    {"kind": "data", "data": {"n": 1.5}},
]


class AddsMetadata:
    """This SDK's gRPC transport sends no metadata of ours, so the channel adds it."""

    def __init__(self, metadata):
        self.metadata = metadata

    async def add(self, continuation, details, request):
        return await continuation(details._replace(metadata=grpc.aio.Metadata(*self.metadata)), request)


class Unary(AddsMetadata, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = AddsMetadata.add


class Streaming(AddsMetadata, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = AddsMetadata.add


async def last_task(client, parts, **fields):
    parts = [{"kind": "text", "text": parts}] if isinstance(parts, str) else parts
    message = types.Message(message_id=str(uuid.uuid4()), role="user", parts=parts, **fields)
    return [task async for task, _ in client.send_message(message)][-1]


async def exercise(connect):
    streaming, blocking, polling = await connect(), await connect(streaming=False), await connect(False, polling=True)
    echoed = await last_task(blocking, PARTS)
    chunked = await last_task(streaming, "chunks 3")
    asked = await last_task(streaming, "ask")
    answered = await last_task(streaming, "red", task_id=asked.id, context_id=asked.context_id)
    slow = await last_task(polling, "slow")
    hook = types.PushNotificationConfig(id="c1", url="https://hooks.invalid/", token="k")
    await blocking.set_task_callback(types.TaskPushNotificationConfig(task_id=slow.id, push_notification_config=hook))
    named = types.GetTaskPushNotificationConfigParams(id=slow.id, push_notification_config_id="c1")
    kept = (await blocking.get_task_callback(named)).push_notification_config
    watched = streaming.resubscribe(types.TaskIdParams(id=slow.id))
    await anext(watched)
    canceled = await blocking.cancel_task(types.TaskIdParams(id=slow.id))
    try:
        error = await blocking.get_task(types.TaskQueryParams(id="unknown"))
    except Exception as raised:
        error = raised
    parts = [part.model_dump(exclude_none=True, exclude={"metadata"}) for part in echoed.artifacts[0].parts]
    return {
        "echoed": parts == PARTS,
        "chunks": "".join(part.root.text for part in chunked.artifacts[0].parts),
        "asked": [asked.status.state.value, asked.status.message.parts[0].root.text],
        "answered": [answered.status.state.value, answered.artifacts[0].parts[0].root.text],
        "hook": kept == hook,
        "canceled": [canceled.status.state.value, [task async for task, _ in watched][-1].status.state.value],
        "error": str(error),
    }


async def main(url, grpc_address, name, key):
    metadata = [("authorization", f"Bearer {key}"), ("waybill-agent", name)]

    def channel(address):
        return grpc.aio.insecure_channel(address, interceptors=[Unary(metadata), Streaming(metadata)])

    seen = {}
    async with httpx.AsyncClient(headers=metadata[:1], timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        card.additional_interfaces.append(types.AgentInterface(transport="GRPC", url=grpc_address))
        for binding in ("JSONRPC", "HTTP+JSON", "GRPC"):

            def connect(streaming=True, polling=False, binding=binding):
                reach = {"httpx_client": http, "grpc_channel_factory": channel, "supported_transports": [binding]}
                return ClientFactory.connect(card, ClientConfig(streaming=streaming, polling=polling, **reach))

            seen[binding] = await exercise(connect)
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
