"""Edits and retries, which must do their work once however many servers get the request."""

import hashlib
import time
from collections.abc import Sequence
from itertools import takewhile

from ag_ui import core as agui

from apeira.agui.messages import entry_id_for
from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.inputs import kind_of
from apeira.session.session import Session

_ENDINGS = ("turn.done", "turn.failed", "turn.aborted")
_SILENT_SECONDS = 45  # A remote store then takes the turn's server to have died.


def branch_of_edit(asked: agui.RunAgentInput, prompt_id: str | None) -> str | None:
    """Name an edit's branch after the request, so that all servers that get it make the same."""
    if (before := option(asked, "before")) is None:
        return None
    request = ascii([before, prompt_id or asked.run_id])
    return f"edit-{hashlib.sha256(request.encode()).hexdigest()[:8]}"


async def go_to(session: Session, branch: str, before: str | None) -> bool:
    """Check out an edit's branch. Return whether this request has created it."""
    if before:
        try:
            await session.fork(branch, before=before)
        except SessionError as error:
            if error.code != "exists":
                raise
        else:
            return True
    await session.checkout(branch)
    return False


def has_failed(entries: Sequence[AgentEntry], prompt_id: str) -> bool:
    """Whether a prompt is the last, and its turn has failed or has long been silent."""
    later = list(takewhile(lambda each: each.id != prompt_id, reversed(entries)))
    if len(later) == len(entries) or any(map(is_prompt, later)):
        return False
    events = (e.data.get("type") for e in later if e.type == "event" and isinstance(e.data, dict))
    if end := next((each for each in events if each in _ENDINGS), None):
        return bool(end == "turn.failed")
    is_a_turns = "turn" in entries[-len(later) - 1].meta
    return is_a_turns and time.time() - entries[-1].timestamp / 1000 > _SILENT_SECONDS


def place_of_edit(
    name: str, asked: agui.RunAgentInput, entries: Sequence[AgentEntry], is_new: bool
) -> str | None:
    """Return the entry to fork before. That leaves the branch, so a repeated edit has none."""
    if (given := option(asked, "before")) is None:
        return None
    found = next((e.id for e in entries if e.id in (given, entry_id_for(name, given))), None)
    if found is None and is_new:
        raise SessionError("not_found", "The message to edit is not on the active branch.")
    return found


def option(asked: agui.RunAgentInput, key: str) -> str | None:
    value = asked.forwarded_props.get(key) if isinstance(asked.forwarded_props, dict) else None
    return value if isinstance(value, str) else None


def is_prompt(entry: AgentEntry) -> bool:
    return entry.type == "input" and kind_of(entry.data) == "user"
