"""The tools of MCP servers. Only `server` imports the SDK."""

from apeira.mcp.plugin import mcp_tools

__all__ = ["mcp_tools"]
