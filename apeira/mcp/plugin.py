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
from apeira.core.tools import Guard, Tool, raw_tool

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
    """Make a plugin that offers the tools of MCP servers.

    Give one server by `command` or `url`, or several by the path or content of an `.mcp.json`.
    `needs_approval` is `True` for every tool, or some tools' names, or a function of a tool's name
    and arguments.
    """
    from apeira.mcp.server import Server

    if [config, command, url].count(None) != 2:
        raise TypeError("Give mcp_tools() one of an .mcp.json, command= or url=.")
    if config is None:
        settings = {
            "mcp": {"command": command, "args": args, "env": env, "url": url, "headers": headers}
        }
    else:
        settings = _servers_in(config)
    servers = [Server(name, each, timeout) for name, each in settings.items()]
    return McpTools(servers, needs_approval)


class McpTools:
    """The plugin that `mcp_tools` makes.

    Its servers run while an agent or an `async with` block uses it. After an agent stops they run
    a few seconds longer, so that the agents of consecutive requests can share their processes.
    """

    name = "mcp"

    def __init__(self, servers: list["Server"], needs_approval: NeedsApproval) -> None:
        self._servers = servers
        self._users = 0
        self._closing: asyncio.Task[None] | None = None
        self._guarded_names: set[str] = set()
        if isinstance(needs_approval, bool) or callable(needs_approval):
            self._needs_approval = needs_approval
        else:
            names = [needs_approval] if isinstance(needs_approval, str) else needs_approval
            self._guarded_names = set(names)
            self._needs_approval = False

    async def __aenter__(self) -> Self:
        self._users += 1
        if self._closing and not self._closing.done():
            self._closing.cancel()
        try:
            await asyncio.gather(*(each.connect() for each in self._servers))
            offered = {tool.name for each in self._servers for tool in each.tools}
            unknown = ", ".join(sorted(self._guarded_names - offered))
            if unknown:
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
        """Offer each tool under its own name, prefixed with its server's where that clashes."""
        for server in self._servers:
            await server.refresh()
        offered = [(server, tool) for server in self._servers for tool in server.tools]
        taken = await self._names_taken(turn)
        uses = Counter(_valid_name(tool.name) for _, tool in offered)
        tools = []
        for server, tool in offered:
            name = _valid_name(tool.name)
            if uses[name] > 1 or name in taken:
                name = _unused_name(_valid_name(f"{server.name}_{tool.name}"), taken)
            taken.add(name)
            tools.append(
                raw_tool(
                    name=name,
                    description=tool.description or "",
                    parameters={"properties": {}, **tool.input_schema},
                    execute=partial(server.call, tool.name),
                    needs_approval=self._guard_for(tool.name),
                )
            )
        return tools

    async def _names_taken(self, turn: Turn) -> set[str]:
        """Collect the names of the agent's own tools, and of earlier MCP plugins' tools."""
        taken = {tool.name for tool in turn.agent.tools}
        for plugin in turn.agent.plugins:
            if plugin is self:
                break
            if isinstance(plugin, McpTools):
                taken.update(tool.name for tool in await plugin.extend_tools(turn))
        return taken

    def _guard_for(self, tool_name: str) -> Guard:
        if callable(self._needs_approval):
            return partial(self._needs_approval, tool_name)
        return self._needs_approval or tool_name in self._guarded_names


def _valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


def _unused_name(wanted: str, taken: set[str]) -> str:
    """Return the name if it is free, or else with the lowest number that makes it so."""
    name = wanted
    number = 2
    while name in taken:
        name = f"{wanted[:60]}_{number}"
        number += 1
    return name


def _servers_in(config: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    if isinstance(config, Mapping):
        place = "The MCP configuration"
        fields: Any = config
    else:
        place = os.fspath(config)
        fields = _read_json(place)
    servers = fields.get("mcpServers", fields) if isinstance(fields, Mapping) else None
    if not isinstance(servers, Mapping) or not all(map(_is_server, servers.values())):
        raise ApeiraError(f'{place} must have "mcpServers", each with a "command" or a "url".')
    return {
        name: _expanded(each, place) for name, each in servers.items() if not each.get("disabled")
    }


def _read_json(path: str) -> Any:
    try:
        return json.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ApeiraError(
            f"Cannot read {path} as JSON: {error}. For an address, pass url=."
        ) from None


def _is_server(settings: object) -> bool:
    return isinstance(settings, Mapping) and bool(settings.get("command") or settings.get("url"))


def _expanded(value: Any, place: str) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment."""

    def look_up(found: re.Match[str]) -> str:
        name, default = found.groups()
        text = os.environ.get(name, default)
        if text is None:
            raise ApeiraError(f"{place} uses the variable {name}. Set it first.")
        return str(text)

    if isinstance(value, Mapping):
        return {key: _expanded(each, place) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, place) for each in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value
