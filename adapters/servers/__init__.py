"""MCP servers as agents. The `connector` makes a tool call for each task, over one `connection`."""
