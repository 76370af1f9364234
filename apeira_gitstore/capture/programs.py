"""Where each coding agent keeps its settings and its sessions."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def claude_home() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude")


def claude_state_file() -> Path:
    """Return the file in which Claude Code keeps the user's MCP servers."""
    return _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def codex_home() -> Path:
    return _folder("CODEX_HOME", Path.home() / ".codex")


def claude_model(folder: Path) -> str | None:
    """Return the model that Claude Code is set to use in a folder, if it is not its default."""
    model, variables = None, dict(os.environ)
    local = folder / ".claude"
    for file in (
        claude_home() / "settings.json",
        local / "settings.json",
        local / "settings.local.json",
    ):
        with suppress(OSError, ValueError, TypeError, AttributeError):
            settings = json.loads(file.read_text("utf-8-sig"))
            model = settings.get("model", model)
            variables |= settings.get("env", {})
    model = variables.get("ANTHROPIC_MODEL") or model
    # The usual way to put another maker's model behind the program is to redefine its aliases.
    aliases = [str(model).upper()] if model else ["OPUS", "SONNET"]
    redefined = (variables.get(f"ANTHROPIC_DEFAULT_{each}_MODEL") for each in aliases)
    return next(filter(None, redefined), model)


def codex_provider() -> str:
    """Return the provider that Codex is set to use. It takes no prompt in a session without one."""
    with suppress(OSError, ValueError):  # Codex itself reports a broken file.
        config = tomllib.loads((codex_home() / "config.toml").read_text("utf-8-sig"))
        profile = config.get("profiles", {}).get(config.get("profile"), {})
        return str((config | profile).get("model_provider", "openai"))
    return "openai"


def session_folders() -> dict[Path, str]:
    """Map each folder of sessions to their format, whether or not it exists."""
    pi_home = _folder("PI_CODING_AGENT_DIR", Path.home() / ".pi/agent")
    return {
        claude_home() / "projects": "claude-code",
        codex_home() / "sessions": "codex",
        codex_home() / "archived_sessions": "codex",
        _folder("GEMINI_CLI_HOME", Path.home()) / ".gemini/tmp": "gemini",
        _folder("PI_CODING_AGENT_SESSION_DIR", pi_home / "sessions"): "pi",
    }


def session_files() -> Iterator[tuple[Path, str]]:
    """Yield every session file, with its format."""
    for folder, format in session_folders().items():
        for path in folder.glob("*/chats/**/*.json*" if format == "gemini" else "**/*.jsonl*"):
            if path.name.endswith((".json", ".jsonl", ".jsonl.zst")):
                yield path, format


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()
