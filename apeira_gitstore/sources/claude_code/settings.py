"""Claude Code's settings: its model, and the hooks and the MCP server that Apeira adds."""

import json
import os
from contextlib import suppress
from pathlib import Path

from apeira_gitstore.sources.common import json_hooks
from apeira_gitstore.sources.common.mcp_servers import with_mcp_server
from apeira_gitstore.sources.common.protocol import HookCommand, InstalledHook, folder_from
from apeira_gitstore.sources.common.settings_files import Edit, unchanged


def home() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude")


def hook_edits(command: HookCommand | None) -> list[Edit]:
    servers_file = folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
    return [
        json_hooks.with_hooks(home() / "settings.json", ("Stop", "SessionEnd"), command),
        with_mcp_server(unchanged(servers_file), is_wanted=command is not None),
    ]


def installed_hook() -> InstalledHook:
    return json_hooks.installed_hook(home() / "settings.json", "Stop")


def configured_model(folder: Path) -> str | None:
    """Return the model that Claude Code is set to use in a folder, if it is not its default."""
    model, variables = None, dict(os.environ)
    local = folder / ".claude"
    for file in (home() / "settings.json", local / "settings.json", local / "settings.local.json"):
        with suppress(OSError, ValueError, TypeError, AttributeError):
            settings = json.loads(file.read_text("utf-8-sig"))
            model = settings.get("model", model)
            variables |= settings.get("env", {})
    model = variables.get("ANTHROPIC_MODEL") or model
    # The usual way to put another maker's model behind the program is to redefine its aliases.
    aliases = [str(model).upper()] if model else ["OPUS", "SONNET"]
    redefined = (variables.get(f"ANTHROPIC_DEFAULT_{each}_MODEL") for each in aliases)
    return next(filter(None, redefined), model)
