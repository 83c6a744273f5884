"""A small shop, as an MCP server on the official SDK."""

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel


class Item(BaseModel):
    name: str
    count: int = 1


def shop():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    def order(items: list[Item]) -> dict[str, int]:
        """Places an order."""
        return {"total": sum(each.count for each in items)}

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def photo() -> Image:
        return Image(data=b"12345", format="png")

    @server.tool()
    def whoami(context: Context) -> str:
        return f"You sent {context.request_context.request.headers['x-shop']}"

    return server


if __name__ == "__main__":
    shop().run()
