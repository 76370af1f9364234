"""Every source, by its name."""

from collections.abc import Callable, Iterator
from pathlib import Path

from apeira_gitstore.sources import (
    apeira_log,
    atif,
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    copilot,
    gemini,
    openai_chat,
    opencode,
    pi,
    qwen,
)
from apeira_gitstore.sources.common.protocol import Format, Program

# A file is in the first format that fits it, so a format comes before any that it resembles.
_IN_ORDER = (
    chatgpt.SOURCE,
    claude_ai.SOURCE,
    atif.SOURCE,
    opencode.SOURCE,
    gemini.SOURCE,
    openai_chat.SOURCE,
    copilot.SOURCE,
    apeira_log.SOURCE,
    codex.SOURCE,
    qwen.SOURCE,
    claude_code.SOURCE,
    pi.SOURCE,
)

FORMATS: dict[str, Format] = {each.name: each for each in _IN_ORDER}
PROGRAMS = {name: each for name, each in sorted(FORMATS.items()) if isinstance(each, Program)}


def session_places() -> list[Path]:
    """List the folders and files that hold coding agents' sessions, whether or not they exist."""
    return [place for program in PROGRAMS.values() for place in program.places()]


def session_files(
    on_error: Callable[[str], None] = lambda problem: None,
) -> Iterator[tuple[Path, str]]:
    """Yield every coding agent's session on this machine, with its format.

    A place that cannot be read is reported, and stops no other.
    """
    for program in PROGRAMS.values():
        for place in program.places():
            try:
                sessions = list(program.sessions_in(place))
            except OSError as error:
                on_error(f"{place} was skipped: {error.strerror}.")
            else:
                yield from ((path, program.name) for path in sessions)
