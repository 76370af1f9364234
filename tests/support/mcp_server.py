"""An MCP server on the official SDK: over stdio, or given a port, over HTTP."""

import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Image

server = MCPServer("shop", log_level="CRITICAL")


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


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
