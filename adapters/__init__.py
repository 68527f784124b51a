"""MCP in both directions: agents as tools, and MCP servers as agents."""
