"""`mcp_tools()`: the tools of MCP servers, as a plugin."""

import asyncio
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from apeira.agent.agent import Agent
from apeira.agent.plugins import Turn
from apeira.core.errors import ApeiraError
from apeira.core.tools import Tool, raw_tool

if TYPE_CHECKING:
    from apeira.mcp.server import Server


NeedsApproval = bool | Iterable[str] | Callable[[str, dict[str, Any]], bool]

_IDLE_SECONDS = 3
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def mcp_tools(
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    command: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    needs_approval: NeedsApproval = False,
    timeout: float = 120.0,
) -> "McpTools":
    """Make a plugin of one server's tools, by `command` or `url`, or of those in an `.mcp.json`.

    `needs_approval` is true for every tool, or their names, or a function of a name and arguments.
    """
    from apeira.mcp.server import Server

    if [config, command, url].count(None) != 2:
        raise TypeError("Give mcp_tools() one of an .mcp.json, command= or url=.")
    one = {"command": command, "args": args, "env": env, "url": url, "headers": headers}
    settings = {"mcp": one} if config is None else _servers_in(config)
    return McpTools(
        [Server(name, each, timeout) for name, each in settings.items()], needs_approval
    )


class McpTools:
    """Servers run while an agent has this plugin or `async with` holds it, and a moment longer.

    That moment lets the agents of requests that follow one another share a process.
    """

    name = "mcp"

    def __init__(self, servers: list["Server"], needs_approval: NeedsApproval) -> None:
        self._servers = servers
        self._users = 0
        self._closing: asyncio.Task[None] | None = None
        self._guarded: set[str] = set()
        if isinstance(needs_approval, bool) or callable(needs_approval):
            self._needs_approval = needs_approval
        else:
            self._guarded = (
                {needs_approval} if isinstance(needs_approval, str) else {*needs_approval}
            )
            self._needs_approval = False

    async def __aenter__(self) -> Self:
        self._users += 1
        if self._closing and not self._closing.done():
            self._closing.cancel()
        try:
            await asyncio.gather(*(each.connect() for each in self._servers))
            offered = {tool.name for each in self._servers for tool in each.tools}
            if unknown := ", ".join(sorted(self._guarded - offered)):
                raise ApeiraError(
                    f"needs_approval has {unknown}. The tools are {', '.join(sorted(offered))}."
                )
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        await self._close_if_unused()

    async def init(self, agent: Agent) -> None:
        await self.__aenter__()

    async def stop(self, agent: Agent) -> None:
        self._users -= 1
        if not self._users:
            self._closing = asyncio.create_task(self._close_if_unused(after=_IDLE_SECONDS))

    async def _close_if_unused(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        if not self._users:
            await asyncio.gather(*(each.close() for each in self._servers))

    def extend_instructions(self, turn: Turn) -> str:
        return "\n\n".join(filter(None, (each.instructions for each in self._servers)))

    async def extend_tools(self, turn: Turn) -> list[Tool]:
        """Offer each tool under its own name, or after its server's where that clashes."""
        for server in self._servers:
            await server.refresh()
        offered = [(server, tool) for server in self._servers for tool in server.tools]
        taken = {tool.name for tool in turn.agent.tools}
        for other in turn.agent.plugins:
            if other is self:
                break
            taken |= (
                {each.name for each in await other.extend_tools(turn)}
                if isinstance(other, McpTools)
                else set()
            )
        uses, tools = Counter(_valid(tool.name) for _, tool in offered), []
        for server, tool in offered:
            name = _valid(tool.name)
            stem = _valid(f"{server.name}_{tool.name}") if uses[name] > 1 or name in taken else name
            numbered = (f"{stem[:60]}_{number}" for number in range(2, len(taken) + 3))
            taken.add(name := next(each for each in (stem, *numbered) if each not in taken))
            guard = self._needs_approval
            tools.append(
                raw_tool(
                    name=name,
                    description=tool.description or "",
                    parameters={"properties": {}, **tool.input_schema},
                    execute=partial(server.call, tool.name),
                    needs_approval=partial(guard, tool.name)
                    if callable(guard)
                    else guard or tool.name in self._guarded,
                )
            )
        return tools


def _valid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


def _servers_in(config: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    place = "The MCP configuration" if isinstance(config, Mapping) else os.fspath(config)
    try:
        fields = (
            config
            if isinstance(config, Mapping)
            else json.loads(Path(config).read_text("utf-8-sig"))
        )
    except (OSError, ValueError) as error:
        raise ApeiraError(
            f"Cannot read {place} as JSON: {error}. For an address, pass url=."
        ) from None
    servers = fields.get("mcpServers", fields) if isinstance(fields, Mapping) else None
    if not isinstance(servers, Mapping) or not all(
        isinstance(each, Mapping) and (each.get("command") or each.get("url"))
        for each in servers.values()
    ):
        raise ApeiraError(f'{place} must have "mcpServers", each with a "command" or a "url".')
    return {
        name: _expanded(each, place) for name, each in servers.items() if not each.get("disabled")
    }


def _expanded(value: Any, place: str) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment."""

    def look_up(found: re.Match[str]) -> str:
        if (text := os.environ.get(found[1], found[2])) is None:
            raise ApeiraError(f"{place} uses the variable {found[1]}. Set it first.")
        return str(text)

    if isinstance(value, Mapping):
        return {key: _expanded(each, place) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, place) for each in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value
