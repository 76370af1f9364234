"""Adding Apeira's MCP server to the settings of Claude Code and Codex, and taking it out again."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import tomlkit
from tomlkit.items import Table

from apeira_gitstore.capture.json_layout import with_value
from apeira_gitstore.capture.settings_files import (
    BYTE_ORDER_MARK,
    Edit,
    parsed_json,
    parsed_toml,
    read,
    unreadable,
)

_NAME = "apeira"
_START = ["-I", "-m", "apeira_gitstore", "mcp"]
# Codex passes a server few variables, and these say where the settings and the stores are.
_FOLDERS = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")
_HEADER = re.compile(r"(?m)(?:^\r?\n)?^\[mcp_servers\.apeira(?:\..*)?\][ \t]*(?:\r?\n|\Z)")

Server = dict[str, Any]


def in_claude_code(path: Path, is_wanted: bool) -> Edit:
    settings = parsed_json(path)
    servers = settings.setdefault("mcpServers", {})
    if not isinstance(servers, dict):
        raise unreadable(path, 'its "mcpServers" is not an object')
    server = _as_it_should_be(servers.get(_NAME), is_wanted)
    if server == servers.get(_NAME):
        return Edit(path, read(path), "")
    servers[_NAME] = server
    if server is None:
        del servers[_NAME]
    if not servers:
        del settings["mcpServers"]
    text = with_value(read(path), settings) if settings or path.is_symlink() else ""
    return Edit(path, text, _description(server))


def in_codex(earlier: Edit, is_wanted: bool) -> Edit:
    """Add to an edit of Codex's `config.toml`."""
    config: Any = parsed_toml(earlier.path, earlier.text)
    servers = config.unwrap().get("mcp_servers", {})
    if not isinstance(servers, dict):
        raise unreadable(earlier.path, "its mcp_servers is not a table")
    server = _as_it_should_be(servers.get(_NAME), is_wanted)
    if server == servers.get(_NAME):
        return earlier
    if server is None and _HEADER.search(earlier.text):
        _clear(config["mcp_servers"][_NAME])
    elif server is None:
        del config["mcp_servers"][_NAME]
        if len(servers) == 1:
            config.pop("mcp_servers", None)
    elif any(isinstance(each, dict) for each in config.unwrap().values()):
        config.setdefault("mcp_servers", tomlkit.table(is_super_table=True))[_NAME] = server
    else:  # A first table would take in the settings that the user adds at the end.
        for key, value in _flattened(server):
            config.append(tomlkit.key(["mcp_servers", _NAME, *key]), value)
    text = config.as_string()
    if server is None:
        text = _HEADER.sub("", text)
        text = text.rstrip("\r\n") + "\n" if text.strip() else ""
    if "\r\n" in earlier.text:
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    if earlier.text.startswith(BYTE_ORDER_MARK):
        text = BYTE_ORDER_MARK + text
    description = ", and ".join(filter(None, [earlier.description, _description(server)]))
    return Edit(earlier.path, text, description)


def _as_it_should_be(present: Any, is_wanted: bool) -> Server | None:
    """Return the server's entry. One of the user's own stays, and so do options added to ours."""
    arguments = present.get("args") if isinstance(present, dict) else None
    is_ours = isinstance(arguments, list) and arguments[: len(_START)] == _START
    if present is not None and not is_ours:
        return cast(Server, present)
    if not is_wanted:
        return None
    server: Server = {**(present or {}), "command": sys.executable, "args": arguments or _START}
    if folders := {name: os.environ[name] for name in _FOLDERS if os.environ.get(name)}:
        server["env"] = server.get("env", {}) | folders
    return server


def _clear(table: Any) -> None:
    """Remove a table's values. Deleting it would also take the comments before the next one."""
    for key, value in list(table.items()):
        if isinstance(value, Table):
            _clear(value)
        else:
            del table[key]


def _flattened(server: Server) -> Iterator[tuple[list[str], Any]]:
    for key, value in server.items():
        if isinstance(value, dict):
            yield from (([key, name], each) for name, each in value.items())
        else:
            yield [key], value


def _description(server: Server | None) -> str:
    if server is None:
        return "remove Apeira's MCP server"
    return f"add the MCP server {shlex.join([server['command'], *server['args']])}"
