"""Apeira's MCP server, as an entry in a coding agent's settings."""

import os
import shlex
import sys
from typing import Any, cast

from apeira_gitstore.sources.common.settings_files import Edit, json_edit, parsed_json, unreadable

NAME = "apeira"

_ARGUMENTS = ["-I", "-m", "apeira_gitstore", "mcp"]
# Some programs pass a server few variables, and these say where the settings and the stores are.
_FOLDERS = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")

Server = dict[str, Any]


def with_mcp_server(earlier: Edit, is_wanted: bool, **defaults: object) -> Edit:
    """Continue an edit of a JSON file, for its `mcpServers` to have the server or not."""
    settings = parsed_json(earlier)
    servers = settings.setdefault("mcpServers", {})
    if not isinstance(servers, dict):
        raise unreadable(earlier.path, 'its "mcpServers" is not an object')
    server = updated(servers.get(NAME), is_wanted)
    if server == servers.get(NAME):
        return earlier
    if server is None:
        del servers[NAME]
    else:
        servers[NAME] = defaults | server
    if not servers:
        del settings["mcpServers"]
    return json_edit(earlier, settings, description_of(server))


def updated(present: Any, is_wanted: bool) -> Server | None:
    """Return the server's entry. One of the user's own stays, and so do options added to ours."""
    arguments = present.get("args") if isinstance(present, dict) else None
    is_ours = isinstance(arguments, list) and arguments[: len(_ARGUMENTS)] == _ARGUMENTS
    if present is not None and not is_ours:
        return cast(Server, present)
    if not is_wanted:
        return None
    server: Server = {**(present or {}), "command": sys.executable, "args": arguments or _ARGUMENTS}
    folders = {name: os.environ[name] for name in _FOLDERS if os.environ.get(name)}
    if folders:
        server["env"] = server.get("env", {}) | folders
    return server


def command() -> list[str]:
    return [sys.executable, *_ARGUMENTS]


def description_of(server: Server | None) -> str:
    if server is None:
        return "remove Apeira's MCP server"
    return f"add the MCP server {shlex.join([server['command'], *server['args']])}"
