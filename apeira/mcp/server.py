"""A connection to one MCP server, made again after the server has died."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from apeira.core.errors import ApeiraError
from apeira.core.inputs import ContentPart
from apeira.core.records import MAX_ENTRY_BYTES
from apeira.core.tools import ToolResult


class Server:
    """The SDK's client must be closed by the task that opened it, so it has a task of its own."""

    def __init__(self, name: str, settings: Mapping[str, Any], timeout: float) -> None:
        self.name = name
        self.tools: list[types.Tool] = []
        self._settings, self._timeout = settings, timeout
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None

    async def connect(self) -> Client:
        if not (self._holder and self._client) or self._holder.done():
            self._client = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._client))
        return await asyncio.shield(self._client)

    async def close(self) -> None:
        if (holder := self._holder) and holder.cancel():
            self._holder = None
            await asyncio.wait([holder])

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Call a tool. One that is cut short is not repeated, since it may have run."""
        client = await self.connect()
        try:
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED and "session" not in str(error).lower():
                return ToolResult.error(str(error))
            await self.close()
            return ToolResult.error(
                f"the MCP server {self.name} has stopped. The call may have taken effect."
            )
        parts = [*map(_part, result.content)]
        if not parts and result.structured_content is not None:
            parts = [{"type": "input_text", "text": json.dumps(result.structured_content)}]
        texts = [each["text"] for each in parts if each["type"] == "input_text"]
        return ToolResult("\n".join(texts) if len(texts) == len(parts) else parts, result.is_error)

    async def _hold(self, ready: asyncio.Future[Client]) -> None:
        try:
            async with self._connected() as client:
                tools = (page := await client.list_tools()).tools
                while page.next_cursor:
                    tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
                self.tools = tools
                ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                advice = "Check its command or address."
                ready.set_exception(
                    ApeiraError(
                        f"The MCP server {self.name} did not start: {_reason(error)}. {advice}"
                    )
                )
        finally:
            ready.cancel()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        settings = {key: value for key, value in self._settings.items() if value}
        async with AsyncExitStack() as stack:
            if "command" in settings:
                process = {
                    key: settings[key]
                    for key in ("command", "args", "env", "cwd")
                    if key in settings
                }
                transport = stdio_client(
                    StdioServerParameters(**process), sys.__stderr__ or sys.stderr
                )
            elif settings.get("type") == "sse":
                transport = sse_client(
                    settings["url"], settings.get("headers"), max_sse_event_size=MAX_ENTRY_BYTES
                )
            else:
                http = httpx2.AsyncClient(headers=settings.get("headers"), timeout=self._timeout)
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    settings["url"], http_client=http, max_sse_event_size=MAX_ENTRY_BYTES
                )
            yield await stack.enter_async_context(
                Client(transport, read_timeout_seconds=self._timeout)
            )


def _part(content: types.ContentBlock) -> ContentPart:
    match content:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return {"type": "input_text", "text": text}
        case (
            types.ImageContent(data=data, mime_type=kind)
            | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, mime_type=kind))
        ):
            if str(kind).startswith("image/"):
                return {"type": "input_image", "image_url": f"data:{kind};base64,{data}"}
            if kind == "application/pdf":
                return {
                    "type": "input_file",
                    "filename": "file.pdf",
                    "file_data": f"data:{kind};base64,{data}",
                }
        case types.ResourceLink(name=name, uri=uri):
            return {"type": "input_text", "text": f"[{name}]({uri})"}
    return {"type": "input_text", "text": f"[{content.type} content, which a model cannot read]"}


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
