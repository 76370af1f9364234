"""Copilot CLI's folders, and the hooks and the MCP server that Apeira adds."""

import json
import shlex
from pathlib import Path

from apeira_gitstore.sources.common.mcp_servers import with_mcp_server
from apeira_gitstore.sources.common.protocol import HookCommand, InstalledHook, folder_from
from apeira_gitstore.sources.common.settings_files import (
    Edit,
    own_file_edit,
    parsed_json,
    unchanged,
)

_EVENTS = ("agentStop", "sessionEnd")


def home() -> Path:
    return folder_from("COPILOT_HOME", Path.home() / ".copilot")


def sessions_folder() -> Path:
    return home() / "session-state"


def hook_edits(command: HookCommand | None) -> list[Edit]:
    servers = unchanged(home() / "mcp-config.json")
    return [
        _hooks_edit(command),
        with_mcp_server(servers, is_wanted=command is not None, type="local", tools=["*"]),
    ]


def installed_hook() -> InstalledHook:
    match parsed_json(unchanged(_hooks_file())):
        case {"hooks": {"agentStop": [{"bash": str(command)}]}}:
            commands = [shlex.split(command)]
            file = home() / "settings.json"
            if parsed_json(unchanged(file)).get("disableAllHooks"):
                return InstalledHook(commands, f"Remove `disableAllHooks` from {file}.", True)
            return InstalledHook(commands)
    return InstalledHook([])


def _hooks_edit(command: HookCommand | None) -> Edit:
    if command is None:
        return own_file_edit(_hooks_file(), "", "remove Apeira's hook")
    hooks = {event: [{"type": "command", "bash": command.for_a_shell}] for event in _EVENTS}
    text = json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"
    return own_file_edit(
        _hooks_file(), text, f"on {' and '.join(_EVENTS)}, run {command.for_a_shell}"
    )


def _hooks_file() -> Path:
    return home() / "hooks/apeira.json"
