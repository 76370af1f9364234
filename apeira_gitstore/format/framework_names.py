"""The names of frameworks' conversations, and the ids that they stand for. Pure functions."""

import re

from apeira_gitstore.format.imported import digest

BY_ID = ("langgraph", "pydantic-ai")
"""The namespaces in which a conversation's name spells its id."""

OPENAI_AGENTS = "agents"
FOLDERS = (*BY_ID, OPENAI_AGENTS, "claude-agent-sdk")
SESSION_ID = "session_id"
"""The metadata key that holds an OpenAI Agents session's id, if its name does not spell it."""


def name_for(id: object) -> str:
    """Return the name of a new conversation: its id, with `+` and `=` escaped."""
    return str(id).replace("=", "==").replace("+", "=+") or "="


def part_for(id: object) -> str:
    """Spell an id as one part of a name, as release 0.3 did for every id."""
    return name_for(id).replace("/", "+")


def id_in(name: str) -> str:
    """Undo `name_for` or `part_for`."""
    return re.sub(r"=(.?)|\+", lambda match: "/" if match[1] is None else match[1], name)


def session_name(session_id: str) -> str:
    """Name a session of the OpenAI Agents SDK, uniquely even on a case-insensitive file system.

    Ids that need escaping get a digest after a dot, which no plain id contains.
    """
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", session_id):
        return session_id
    words = re.sub(r"[\W_]+", "-", session_id.lower())[:40].strip("-") or "chat"
    return f"{words}.{digest(ascii(session_id))}"
