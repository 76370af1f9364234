"""The pure rule for what an import changes in a conversation's title and metadata."""

from typing import Any

from apeira_gitstore.format.info import Info
from apeira_gitstore.format.redaction import MARK
from apeira_gitstore.transcripts.conversation import Conversation


def info_changes(
    conversation: Conversation, stored: Info, is_latest: bool, *, has_added: bool
) -> dict[str, Any]:
    """Return the changes. An older file only fills gaps, and a redacted value stays.

    `source_title` remembers the source's title, so that one given here holds until that changes.
    """
    meta = {**conversation.meta, "source_title": conversation.title}
    may_replace = is_latest and conversation.updated and not conversation.branch
    replaceable = ("source_title", "git_branch") if may_replace else ()
    meta = {
        key: value
        for key, value in meta.items()
        if value and value != (old := stored.meta.get(key))
        if old is None or (key in replaceable and not MARK.search(str(old)))
    }
    sessions = known if isinstance(known := stored.meta.get("sessions"), list) else []
    if conversation.session and conversation.session not in sessions and (has_added or not known):
        meta["sessions"] = [*sessions, conversation.session]
    is_titled_here = stored.title is not None and "source_title" not in stored.meta
    has_new_title = "source_title" in meta and not is_titled_here
    return {"meta": meta} | ({"title": conversation.title} if has_new_title else {})
