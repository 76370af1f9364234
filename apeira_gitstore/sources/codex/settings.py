"""Codex's settings: its provider, and the hook and the MCP server that Apeira adds."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from apeira_gitstore.sources.common import mcp_servers
from apeira_gitstore.sources.common.json_hooks import our_hooks, with_hooks
from apeira_gitstore.sources.common.mcp_servers import NAME, Server
from apeira_gitstore.sources.common.protocol import HookCommand, InstalledHook, folder_from
from apeira_gitstore.sources.common.settings_files import (
    BYTE_ORDER_MARK,
    Edit,
    is_our_command,
    unchanged,
    unreadable,
)

_CANNOT_WARN = "Codex is hooked. For it to warn you of trouble, trust the hook when it next asks."
_NEEDS_TRUST = "Codex skips its hook until you trust it. Start `codex`, and accept it under /hooks."
_SERVER_HEADER = re.compile(r"(?m)(?:^\r?\n)?^\[mcp_servers\.apeira(?:\..*)?\][ \t]*(?:\r?\n|\Z)")


def home() -> Path:
    return folder_from("CODEX_HOME", Path.home() / ".codex")


def configured_provider() -> str:
    """Return the provider that Codex is set to use. It takes no prompt in a session without one."""
    with suppress(OSError, ValueError):  # Codex itself reports a broken file.
        config = tomllib.loads((home() / "config.toml").read_text("utf-8-sig"))
        profile = config.get("profiles", {}).get(config.get("profile"), {})
        return str((config | profile).get("model_provider", "openai"))
    return "openai"


def hook_edits(command: HookCommand | None) -> list[Edit]:
    """Plan for a hook, which needs the user's approval, and for `notify`, which cannot warn."""
    config = _with_notify(unchanged(home() / "config.toml"), command.arguments if command else None)
    return [
        _with_mcp_server(config, is_wanted=command is not None),
        with_hooks(home() / "hooks.json", ("Stop",), command),
    ]


def installed_hook() -> InstalledHook:
    config = _parsed(unchanged(home() / "config.toml")).unwrap()
    notify = [config["notify"]] if is_our_command(config.get("notify")) else []
    file = home() / "hooks.json"
    hooks = our_hooks(file, "Stop")
    commands = [*notify, *hooks.values()]
    approvals = config.get("hooks", {}).get("state", {})
    keys = (f"{file}:stop:{group}:{place}" for group, place in hooks)
    if hooks and not any("trusted_hash" in approvals.get(key, ()) for key in keys):
        return InstalledHook(commands, _CANNOT_WARN if notify else _NEEDS_TRUST)
    return InstalledHook(commands)


def _with_notify(earlier: Edit, command: list[str] | None) -> Edit:
    """Plan for `notify` to be this command or gone, unless it is the user's own."""
    config = _parsed(earlier)
    present = config.unwrap().get("notify")
    if present == command or (present is not None and not is_our_command(present)):
        return earlier
    config.pop("notify", None)
    text = config.as_string()
    if command is None:
        return _replaced(earlier, text, "remove Apeira's `notify`")
    text = f"notify = {tomlkit.item(command).as_string()}\n{text}"  # First, outside any table.
    return _replaced(earlier, text, f"set notify to {shlex.join(command)}")


def _with_mcp_server(earlier: Edit, is_wanted: bool) -> Edit:
    config: Any = _parsed(earlier)
    servers = config.unwrap().get("mcp_servers", {})
    if not isinstance(servers, dict):
        raise unreadable(earlier.path, "its mcp_servers is not a table")
    server = mcp_servers.updated(servers.get(NAME), is_wanted)
    if server == servers.get(NAME):
        return earlier
    if server is None and _SERVER_HEADER.search(earlier.text):
        _clear(config["mcp_servers"][NAME])
    elif server is None:
        del config["mcp_servers"][NAME]
        if len(servers) == 1:
            config.pop("mcp_servers", None)
    elif any(isinstance(each, dict) for each in config.unwrap().values()):
        config.setdefault("mcp_servers", tomlkit.table(is_super_table=True))[NAME] = server
    else:  # A first table would take in the settings that the user adds at the end.
        for key, value in _flattened(server):
            config.append(tomlkit.key(["mcp_servers", NAME, *key]), value)
    text = config.as_string()
    if server is None:
        text = _SERVER_HEADER.sub("", text)
        text = text.rstrip("\r\n") + "\n" if text.strip() else ""
    return _replaced(earlier, text, mcp_servers.description_of(server))


def _replaced(earlier: Edit, text: str, description: str) -> Edit:
    """Continue an edit with a new text, in the file's own line ends and byte-order mark."""
    if "\r\n" in earlier.text:
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    if earlier.text.startswith(BYTE_ORDER_MARK):
        text = BYTE_ORDER_MARK + text
    return earlier.followed_by(text, description)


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


def _parsed(config: Edit) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(config.text.lstrip(BYTE_ORDER_MARK))
    except TOMLKitError as error:
        raise unreadable(config.path, f"it is not TOML: {error}") from None
