"""Serves a team to other programs: over HTTP, A2A and MCP."""
