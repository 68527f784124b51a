"""A host on the official MCP SDK 1.x, run in its own environment. A line in is a job; a line out, its result."""

import asyncio
import json
import sys
import traceback

import httpx
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client


async def run(url, headers, version, replies, method, params):
    types.LATEST_PROTOCOL_VERSION = version
    progress, asked = [], []

    async def elicit(context, request):
        asked.append(request.model_dump(mode="json", by_alias=True, exclude_none=True))
        return types.ElicitResult(**replies.pop(0))

    async def note(step, total, message):
        progress.append(message)

    async with (
        httpx.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        streamable_http_client(url, http_client=http) as (incoming, outgoing, _),
        ClientSession(incoming, outgoing, elicitation_callback=None if replies is None else elicit) as session,
    ):
        assert (await session.initialize()).protocolVersion == version
        options = {"progress_callback": note} if method == "call_tool" else {}
        result = await getattr(session, method)(**params, **options)
    return result.model_dump(mode="json", by_alias=True, exclude_none=True), progress, asked


for line in sys.stdin:
    try:
        print(json.dumps(asyncio.run(run(**json.loads(line)))), flush=True)
    except Exception:
        print(json.dumps(traceback.format_exc()), flush=True)
