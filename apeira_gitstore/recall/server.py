"""The MCP server."""

import asyncio
from collections.abc import Awaitable
from importlib.metadata import version

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from apeira import ApeiraError
from apeira_gitstore.recall.answers import Recall
from apeira_gitstore.recall.scope import ProjectScope
from apeira_gitstore.recall.tools import READ, SEARCH

_BLAME = "Give the prompts and reasoning behind a file's lines. `lines` is such as 10-20."


def recall_server(scope: ProjectScope) -> MCPServer:
    server = MCPServer("apeira", version=version("apeira"), log_level="WARNING")
    recall = Recall(scope.sources)
    only_reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)

    @server.tool(description=SEARCH, annotations=only_reads, structured_output=False)
    async def search(
        query: str, limit: int = 5, since: str | None = None, file: str | None = None
    ) -> str:
        return await _reported(recall.search(query, limit, since, file))

    @server.tool(description=READ, annotations=only_reads, structured_output=False)
    async def read(
        conversation: str, around: str | None = None, offset: int = 0, tokens: int = 2000
    ) -> str:
        return await _reported(recall.read(conversation, around, offset, tokens))

    @server.tool(description=_BLAME, annotations=only_reads, structured_output=False)
    async def blame(file: str, lines: str | int | None = None) -> str:
        path = (scope.folder / file).resolve()
        if not (await asyncio.to_thread(scope.has_file, path) and path.is_file()):
            raise ToolError("That is no file of this project.")
        return await _reported(recall.blame(path, None if lines is None else str(lines)))

    return server


async def _reported(answer: Awaitable[str]) -> str:
    try:
        return await answer
    except ApeiraError as error:
        raise ToolError(str(error)) from None
