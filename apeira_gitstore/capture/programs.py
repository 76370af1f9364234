"""Where each coding agent keeps its settings and its sessions."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from apeira_gitstore.transcripts import gemini
from apeira_gitstore.transcripts.source import Source


def claude_home() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude")


def codex_home() -> Path:
    return _folder("CODEX_HOME", Path.home() / ".codex")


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


def working_folder(path: Path, format: str) -> Path | None:
    """Return the folder in which a session began, if its file says so yet."""
    source = Source(path)
    if format == "gemini":
        folder = gemini.folder_of(source)
    else:
        line = source.first_line(lambda line: "cwd" in line or line.get("type") == "session_meta")
        folder = (
            payload.get("cwd") if isinstance(payload := line.get("payload", line), dict) else None
        )
    return Path(folder) if isinstance(folder, str) else None


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()
