"""Gemini CLI."""

from pathlib import Path

from apeira_gitstore.sources.common.json_hooks import hook_in_one_file
from apeira_gitstore.sources.common.protocol import Program, files_matching, folder_from
from apeira_gitstore.sources.gemini import reader


def _home() -> Path:
    return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"


SOURCE = Program(
    name="gemini",
    label="Gemini CLI",
    executable="gemini",
    home=_home,
    places=lambda: [_home() / "tmp"],
    sessions_in=files_matching("*/chats/**/*.json", "*/chats/**/*.jsonl"),
    fits=reader.fits,
    read=reader.read,
    may_be_plain_json=True,
    beginning=reader.beginning_of,
    hook=hook_in_one_file(lambda: _home() / "settings.json", ("AfterAgent", "SessionEnd")),
)
