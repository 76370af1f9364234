"""Edits and retries, which must take effect once, however many servers get the request."""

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
_SILENT_SECONDS = 45  # After this long, a remote store assumes that a turn's server has died.


def branch_of_edit(request: agui.RunAgentInput, prompt_id: str | None) -> str | None:
    """Name an edit's branch after the request, so that every server picks the same name."""
    before = forwarded_option(request, "before")
    if before is None:
        return None
    identity = ascii([before, prompt_id or request.run_id])
    return f"edit-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


async def check_out_edit(session: Session, branch: str, before: str | None) -> bool:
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
    is_stored = len(later) < len(entries)
    if not is_stored or any(map(is_prompt, later)):
        return False
    for each in later:
        if each.type == "event" and isinstance(each.data, dict):
            event_type = each.data.get("type")
            if event_type in _ENDINGS:
                return bool(event_type == "turn.failed")
    prompt = entries[-len(later) - 1]
    silent_seconds = time.time() - entries[-1].timestamp / 1000
    return "turn" in prompt.meta and silent_seconds > _SILENT_SECONDS


def entry_to_edit(
    name: str, request: agui.RunAgentInput, entries: Sequence[AgentEntry], is_new: bool
) -> str | None:
    """Return the id of the entry that an edit replaces, which is the one to fork before.

    The new branch lacks that entry, so only for a new request is it an error not to find it.
    """
    message_id = forwarded_option(request, "before")
    if message_id is None:
        return None
    ids = (message_id, entry_id_for(name, message_id))
    found = next((each.id for each in entries if each.id in ids), None)
    if found is None and is_new:
        raise SessionError("not_found", "The message to edit is not on the active branch.")
    return found


def forwarded_option(request: agui.RunAgentInput, key: str) -> str | None:
    """Return a string from the request's `forwardedProps`, if it has one under this key."""
    if not isinstance(request.forwarded_props, dict):
        return None
    value = request.forwarded_props.get(key)
    return value if isinstance(value, str) else None


def is_prompt(entry: AgentEntry) -> bool:
    return entry.type == "input" and kind_of(entry.data) == "user"
