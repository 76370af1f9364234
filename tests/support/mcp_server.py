"""An MCP server on the official SDK: over stdio, or given a port, over HTTP."""

import os
import sys

from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image

server = MCPServer("shop", instructions="Prices are in kroner.", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="shop.picture")
def picture() -> Image:
    return Image(data=b"PNG", format="png")


@server.tool()
def greeting() -> str:
    return os.environ["GREETING"]


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variables() -> str:
    return " ".join(os.environ)


@server.tool()
def refuse() -> str:
    raise MCPError(-32000, "The argument session_name is required")


@server.tool()
def rows() -> types.CallToolResult:
    summary = types.TextContent(type="text", text="One row.")
    return types.CallToolResult(content=[summary], structured_content={"city": "Oslo"})


@server.tool()
async def log_in(context: Context) -> str:
    server.add_tool(lambda: "bye", name="log_out")
    await context.notify_tools_changed()
    return "in"


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
