"""Reads MCP servers from the files that name them: team files, and the config files of other programs."""
