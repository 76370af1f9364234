"""The plugin through which OpenCode starts a capture, and finds Apeira's MCP server."""

import json
import shlex
from importlib.resources import files
from pathlib import Path

from apeira_gitstore.sources.common import mcp_servers
from apeira_gitstore.sources.common.protocol import HookCommand, InstalledHook, folder_from
from apeira_gitstore.sources.common.settings_files import Edit, own_file_edit, read

_HOOK = "const hook = "


def home() -> Path:
    return folder_from("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"


def hook_edits(command: HookCommand | None) -> list[Edit]:
    if command is None:
        return [own_file_edit(_file(), "", "remove Apeira's plugin")]
    lines = (
        "// Written by `apeira capture install`.",
        _HOOK + json.dumps(command.for_a_shell),
        f"const server = {json.dumps(mcp_servers.command())}",
        (files(__package__) / "plugin.js").read_text(),
    )
    description = f"after each turn, run {command.for_a_shell}, and add Apeira's MCP server"
    return [own_file_edit(_file(), "\n".join(lines), description)]


def installed_hook() -> InstalledHook:
    lines = (each for each in read(_file()).splitlines() if each.startswith(_HOOK))
    return InstalledHook([shlex.split(json.loads(each.removeprefix(_HOOK))) for each in lines])


def _file() -> Path:
    return home() / "plugins/apeira.js"
