# Claude Code, with the config of docs/guides/mcp-hosts.md. Takes a prompt, and a model at MODEL_URL.
export ANTHROPIC_BASE_URL="$MODEL_URL" ANTHROPIC_API_KEY=unused
export ENABLE_TOOL_SEARCH=false # The scripted model does not search for tools.
# Unless the file is named, the turn may start before its tools are listed.
exec claude -p "$1" --mcp-config .mcp.json --allowedTools mcp__waybill ReadMcpResourceTool
