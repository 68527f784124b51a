"""Every column that can hold words is declared as content, is sealed, or is listed here as holding none."""

from sqlalchemy import Boolean, Float, Integer

import adapters.tools.handles  # noqa: F401
import waybill.assembly  # noqa: F401 - between them, these declare every table
from foundation.content.columns import content_columns
from foundation.schema import metadata

OUR_IDS = {"task_id", "caller_id", "agent_id", "root_id", "key_id", "blob_id", "node"}
"""In any table. The gateway makes these."""

NOT_CONTENT = {
    # Ids that the gateway makes, and words of its own.
    "alerts": "id receiver subject",
    "blob_chunks": "content",  # The file store encrypts it, wherever it keeps a file.
    "captures": "id",
    "blobs": "id stored_as",
    "content_encryption": "step last_key",  # Empty once a conversion has ended.
    "expired_parents": "subject_id",
    "chats": "asked replied state",  # Keyed hashes, and ids.
    "key_holders": "wanted sealing",
    "mcp_tasks": "id mark visited",
    "nodes": "id",
    "task_secrets": "name",
    "tasks": "id subject_id state reason hold active_agent_id path readers workspace",
    "task_words": "hashes",  # Keyed.
    "vault": "seed",
    "waits": "id targets",
    "webhooks": "version",
    # Who may call, and who did what.
    "audit": "credential_id action target outcome",
    "callers": "id name issuer rights display_name",
    "key_agents": "name",
    "keys": "id digest role acts_for acts_for_id workspace",
    "partners": "code_digest url signing_key former_key",
    "usage": "workspace",
    "workspace_months": "workspace",
    "workspaces": "name settings",
    # Agents: their settings, cards, addresses and health.
    "agent_repairs": "kind",
    "agent_status": "state last_error refresh_error card_url etag",
    "agents": "id name listing plain",
    "backend_results": "url",
    "card_versions": "edition original",
    "catalogs": "name",
    "contexts": "backend",
    "cookie_jars": "origin",
    "embeddings": "model text_hash vector",
    "files": "address",
    "key_successions": "succession",
}


def test_each_column_of_text_or_bytes_is_content_or_is_listed_as_none():
    unprotected = {
        f"{table.name}.{column.name}"
        for table in metadata.tables.values()
        for column in set(table.c).difference(content_columns(table))
        if not (isinstance(column.type, Integer | Float | Boolean) or column.info.get("sealed"))
        and column.name not in OUR_IDS
    }
    listed = {f"{table}.{name}" for table, names in NOT_CONTENT.items() for name in names.split()}
    assert unprotected == listed, (
        "If a column can hold anything that a caller or an agent has said, or a plain hash of it, give it the type "
        "ContentBytes or ContentName from foundation.content.columns. If it cannot, add it to NOT_CONTENT."
    )


def test_each_table_with_content_has_a_primary_key_to_convert_it_by():
    assert all(len(table.primary_key) for table in metadata.tables.values() if content_columns(table))
