"""The pure rule for what an import changes in a conversation's title and metadata."""

from typing import Any

from apeira_gitstore.format.info import Info
from apeira_gitstore.format.redaction import MARK
from apeira_gitstore.sources.common.conversation import Conversation

_GROWING = ("project_folders", "other_repositories", "other_folders")


def info_changes(
    conversation: Conversation, stored: Info, is_latest: bool, *, has_added: bool
) -> dict[str, Any]:
    """Return the changes. An older file only fills gaps, and a redacted value stays.

    `source_title` remembers the source's title, so that one given here holds until that changes.
    """
    meta = {**conversation.meta, "source_title": conversation.title}
    gained = {key: meta.pop(key, []) for key in _GROWING}
    may_replace = is_latest and conversation.updated and not conversation.branch
    replaceable = ["source_title"] if may_replace else []
    if is_latest and (may_replace or has_added):
        replaceable += ["git_branch", "git_commit"] if has_added else ["git_branch"]
    meta = {
        key: value
        for key, value in meta.items()
        if value and value != (old := stored.meta.get(key))
        if old is None or (key in replaceable and not MARK.search(str(old)))
    }
    for key, values in gained.items():
        had = old if isinstance(old := stored.meta.get(key), list) else []
        if new := [each for each in values if each not in had]:
            meta[key] = had + new
    sessions = known if isinstance(known := stored.meta.get("sessions"), list) else []
    if conversation.session and conversation.session not in sessions and (has_added or not known):
        meta["sessions"] = [*sessions, conversation.session]
    is_titled_here = stored.title is not None and "source_title" not in stored.meta
    has_new_title = "source_title" in meta and not is_titled_here
    return {"meta": meta} | ({"title": conversation.title} if has_new_title else {})
