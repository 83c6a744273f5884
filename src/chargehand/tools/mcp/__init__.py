"""The tools of MCP servers. Only `connection`, and what it imports, needs the SDK."""
