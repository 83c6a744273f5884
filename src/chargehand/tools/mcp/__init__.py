"""The tools of MCP servers. Only `client`, and what it imports, needs the SDK."""
