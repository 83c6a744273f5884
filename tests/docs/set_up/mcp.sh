echo '{"mcpServers": {"git": {"command": "mcp-server-git"}}}' > .mcp.json
mkdir .vscode && echo '{"servers": {"git": {"command": "mcp-server-git"}}}' > .vscode/mcp.json
