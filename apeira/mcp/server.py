"""A connection to one MCP server, which reconnects after the server has died."""

import asyncio
import json
import os
import re
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError

from apeira.core.errors import ApeiraError
from apeira.core.inputs import ContentPart
from apeira.core.records import MAX_ENTRY_BYTES
from apeira.core.tools import ToolResult

# The variables that a server inherits besides the SDK's own, such as PATH. Others may be secrets.
_INHERITED = re.compile(
    r"(https?|all|no)_proxy|ssl_cert_(file|dir)|(requests|curl)_ca_bundle|node_extra_ca_certs"
    r"|node_use_env_proxy|lang|lc_all|tmpdir|tz",
    re.IGNORECASE,
)
# The errors with which the SDK and its servers report that an HTTP session no longer exists.
_NO_SESSION = [
    (types.INVALID_REQUEST, "Session terminated"),
    (types.INVALID_REQUEST, "Session not found"),
]


class Server:
    """One MCP server, and the tools and instructions that it offers.

    The SDK's client must be closed by the task that opened it, so it lives in a task of its own.
    """

    def __init__(self, name: str, settings: Mapping[str, Any], timeout: float) -> None:
        self.name = name
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self._tools_changed = False
        self._settings = settings
        self._timeout = timeout
        self._task: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None

    async def connect(self) -> Client:
        if self._task is None or self._client is None or self._task.done():
            self._client = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._keep_connected(self._client))
        return await asyncio.shield(self._client)

    async def close(self) -> None:
        task = self._task
        if task and task.cancel():
            self._task = None
            await asyncio.wait([task])

    async def refresh(self) -> None:
        """List the tools again, if the server has said that they have changed."""
        if self._tools_changed:
            self._tools_changed = False
            try:
                self.tools = await _tools_of(await self.connect())
            except (MCPError, ApeiraError):  # A call to one of the old ones will say what is wrong.
                self._tools_changed = True

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Call a tool. One that is cut short is not repeated, since it may have run."""
        client = await self.connect()
        try:
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            is_forgotten = self._settings.get("url") and (error.code, error.message) in _NO_SESSION
            if not (isinstance(error, ConnectionClosedError) or is_forgotten):
                return ToolResult.error(str(error))
            await self.close()
            return ToolResult.error(
                f"the MCP server {self.name} has stopped. The call may have taken effect."
            )
        return _tool_result(result)

    async def _keep_connected(self, ready: asyncio.Future[Client]) -> None:
        try:
            async with self._connected() as client:
                self.tools = await _tools_of(client)
                self.instructions = client.instructions or ""
                ready.set_result(client)
                await self._listen(client)
                await asyncio.Event().wait()  # Until `close` cancels this task.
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

    async def _listen(self, client: Client) -> None:
        """Ask to be told of changes. Servers from before 2026-07-28 tell without being asked."""
        capability = client.server_capabilities.tools
        if capability and capability.list_changed:
            with suppress(ListenNotSupportedError, SubscriptionLost, MCPError, TimeoutError):
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._tools_changed = True

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_changed = True

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        settings = {key: value for key, value in self._settings.items() if value}
        async with AsyncExitStack() as stack:
            if "command" in settings:
                transport = stdio_client(
                    _process_parameters(settings), sys.__stderr__ or sys.stderr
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
                Client(
                    transport, read_timeout_seconds=self._timeout, message_handler=self._on_message
                )
            )


def _process_parameters(settings: Mapping[str, Any]) -> StdioServerParameters:
    given = {key: settings[key] for key in ("command", "args", "cwd") if key in settings}
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return StdioServerParameters(**given, env={**inherited, **settings.get("env", {})})


async def _tools_of(client: Client) -> list[types.Tool]:
    page = await client.list_tools(cache_mode="bypass")
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _tool_result(result: types.CallToolResult) -> ToolResult:
    """Convert a server's result. One that is only text becomes a single string."""
    parts = [_part(each) for each in result.content]
    data = result.structured_content
    if data is not None and not _text_repeats(parts, data):
        parts.append({"type": "input_text", "text": json.dumps(data, ensure_ascii=False)})
    texts = [each["text"] for each in parts if each["type"] == "input_text"]
    if len(texts) == len(parts):
        return ToolResult("\n".join(texts), result.is_error)
    return ToolResult(parts, result.is_error)


def _text_repeats(parts: list[ContentPart], data: Any) -> bool:
    """Whether the text repeats the data, as it does from a server that sends it both ways."""
    texts = [each["text"] for each in parts if each["type"] == "input_text"]
    values: list[Any] = texts[:]
    with suppress(ValueError):
        values = [json.loads(each) for each in texts]
    # SDKs wrap any value but an object in "result", and send each member of a list as its own text.
    forms = [values, texts, *values, *texts]
    return data in values or any(data == {"result": each} for each in forms)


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
