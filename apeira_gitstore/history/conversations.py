"""Describing a conversation, which is the branches directly in a namespace. Blocking I/O."""

import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from apeira import entry
from apeira.backend import Node, Record, first_words, nodes_of
from apeira_gitstore.format import info, root
from apeira_gitstore.format.injected import is_prompt, typed_text
from apeira_gitstore.history.conversation_names import name_of, relative_name
from apeira_gitstore.history.git_history import GitHistory, Targets, oid_of
from apeira_gitstore.history.ref_names import DEFAULT_BRANCH
from apeira_gitstore.history.view import GitView

_TITLE_WIDTH = 60
_TAGGED = re.compile(r"\s*<([\w-]+)[ >]")


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """An overview of a conversation. Times are in milliseconds, like an entry's.

    `active_branch` is where a new session starts, and `None` if that is a detached head.
    `cursor` marks its place in `conversations()`, to pass as `before`.
    """

    name: str
    title: str
    meta: dict[str, Any]
    created: int
    updated: int
    active_branch: str | None
    cursor: str = field(repr=False)


def describe(history: GitHistory, names: Iterable[str] | None = None) -> ConversationInfo | None:
    """Describe the conversation, or return `None` if it has no branch. `names` are its branches."""
    view, namespace = history.view(), history.ref_names.namespace or ""
    branches = _branches(history, view, names)
    if not branches:
        return None
    head, changes = view.head(), _info_tip(history, view)
    if head is None or (isinstance(head, str) and "/" in head):  # It is in another conversation.
        head = DEFAULT_BRANCH if DEFAULT_BRANCH in branches else min(branches)
    tip = head if isinstance(head, Node) else view.branch(head) or view.root
    times = times_in(history, [tip, changes, *branches.values()])
    times = times or times_in(history, [view.operations()]) or [0]
    stored = info.info_from(changes.all_records())
    return ConversationInfo(
        stored.name or name_of(namespace),
        first_prompt(tip.all_records()) if stored.title is None else stored.title,
        stored.meta,
        min(times),
        max(times),
        head if isinstance(head, str) else None,
        f"{max(times)}:{namespace}",
    )


def namespaces_in(history: GitHistory) -> set[str]:
    """List the namespaces within this one that have a branch, here or as fetched."""
    names = history.ref_names
    folders = [names.branches, *map(names.tracking, history.repository.refs.remotes())]
    return {name.rpartition("/")[0] for each in folders for name in history.names_under(each)}


def conversation_names_in(history: GitHistory) -> list[str]:
    inside = ((history.ref_names.folder + each).rstrip("/") for each in namespaces_in(history))
    return sorted(relative_name(history, full_name(history.within(e or None))) for e in inside)


def tips_of(history: GitHistory) -> list[Node]:
    return list(_branches(history, history.view(), None).values())


def full_name(history: GitHistory) -> str:
    """Return the conversation's name, even if it has no branch."""
    stored = stored_info(history, history.view())
    return stored.name or name_of(history.ref_names.namespace or "")


def times_in(history: GitHistory, tips: Iterable[Node]) -> list[int]:
    """List the times of the entries up to some tips. If none is known, the tips' commits say."""
    tips = [tip for tip in tips if tip.key and tip.parent]
    times = [each.timestamp for node in nodes_of(tips) for each in node.records if each.timestamp]
    return times or [history.objects.commit_text(oid_of(tip)).committer.time * 1000 for tip in tips]


def first_prompt(records: Iterable[Record]) -> str:
    """Return the first words that the user wrote. A program's `<tagged>` context is passed over."""
    for record in (each for each in records if each.type == "input"):
        item = record.value
        text = typed_text(item) if is_prompt(item, orjson.loads(record.meta)) else ""
        if text and not ((tag := _TAGGED.match(text)) and text.endswith(f"</{tag[1]}>")):
            return first_words(text, _TITLE_WIDTH)
    return ""


def stored_info(history: GitHistory, view: GitView) -> info.Info:
    return info.info_from(_info_tip(history, view).all_records())


def update_info(history: GitHistory, changes: Mapping[str, Any]) -> None:
    """Commit the changes that differ from what is stored. A new conversation gets a branch too."""

    def plan(view: GitView) -> tuple[Targets, None]:
        targets: Targets = {}
        if not (_branches(history, view, None) or view.head()):
            history.check_branch_is_free(DEFAULT_BRANCH)
            start = view.branch(DEFAULT_BRANCH) or view.root
            targets[history.ref_names.branches + DEFAULT_BRANCH] = oid_of(start)
        return targets | info_update(history, view, changes), None

    history.check_may_write()
    with history.writing():
        history.publish(plan)


def info_update(
    history: GitHistory, view: GitView, changes: Mapping[str, Any], imported_at: int | None = None
) -> Targets:
    """Add a commit of the changes that differ, and return the ref update that would publish it.

    An import's changes get the source's time, and an id that is the same on every machine.
    """
    record, tip = Record.of(entry(info.TYPE, dict(changes))), _info_tip(history, view)
    if imported_at is not None:
        record = history.erasure_log.without_redacted_text(record)
    if not (new := _differing(record.value, info.info_from(tip.all_records()))):
        return {}
    change = entry(info.TYPE, new)
    if imported_at is not None:
        identity = ascii([history.ref_names.namespace, tip.target_id, imported_at, new])
        change = replace(
            change, id=str(uuid.uuid5(uuid.NAMESPACE_OID, identity)), timestamp=imported_at
        )
    elif new.keys() == {"name"}:  # Bookkeeping, which must not count as activity.
        change = replace(change, timestamp=0)
    record = view.prepare_for_storage(Record.of(change))
    return {history.ref_names.info: oid_of(history.commit(tip, Node(tip, (record,))))}


def _differing(changes: Mapping[str, Any], stored: info.Info) -> dict[str, Any]:
    """Drop the changes that change nothing, since they would undo another machine's."""
    meta = {
        key: value
        for key, value in changes.get("meta", {}).items()
        if orjson.dumps(value) != orjson.dumps(stored.meta.get(key))
    }
    rest = {k: v for k, v in changes.items() if k != "meta" and v != getattr(stored, k)}
    return rest | ({"meta": meta} if meta else {})


def _branches(history: GitHistory, view: GitView, names: Iterable[str] | None) -> dict[str, Node]:
    prefix = history.ref_names.branches
    names = history.repository.refs.children(prefix) if names is None else names
    tips = {name: view.commit(prefix + name) for name in names}
    reader = history.reader
    return {n: reader.load(tip) for n, tip in tips.items() if tip and reader.is_conversation(tip)}


def _info_tip(history: GitHistory, view: GitView) -> Node:
    return history.reader.load(view.commit(history.ref_names.info) or root.COMMIT)
