"""The catalog's summary of each conversation, and the lists that are made of those."""

import logging
from itertools import islice
from typing import Any, TypedDict

from apeira import SessionError
from apeira.backend import printable
from apeira_gitstore.catalog.catalog import Catalog, Rank
from apeira_gitstore.catalog.section import SUMMARY, Contents, Section
from apeira_gitstore.format.imported import framework_of
from apeira_gitstore.history.conversation import ConversationInfo, first_prompt
from apeira_gitstore.history.conversation_names import find_namespaces, relative_name
from apeira_gitstore.history.git_history import GitHistory

logger = logging.getLogger("apeira")


class Branch(TypedDict):
    """The summary of one branch. `entries` does not count events."""

    name: str
    ref: str
    first_words: str
    entries: int
    bytes: int
    last_activity: int


class Summary(TypedDict):
    """The fields of a `ConversationInfo`, and more. `head` is the commit of a detached head."""

    name: str
    title: str
    meta: dict[str, Any]
    created: int
    updated: int
    active_branch: str | None
    head: str | None
    framework: str | None
    branches: list[Branch]


def summary_of(contents: Contents) -> Summary | None:
    conversation = contents.conversation
    branches = []
    for name, tip, _ in contents.branches:
        records = tip.all_records()
        branches.append(
            Branch(
                name=name,
                ref=str(conversation.ref_of(name)),
                first_words=first_prompt(records),
                entries=sum(not record.is_event for record in records),
                bytes=sum(len(record.data) for record in records),
                last_activity=max((record.timestamp for record in records), default=0),
            )
        )
    info = conversation.describe()
    if info is None:
        return None
    active = conversation.active_tip()
    return Summary(
        name=info.name,
        title=info.title,
        meta=info.meta,
        created=info.created,
        updated=info.updated,
        active_branch=info.active_branch,
        head=None if info.active_branch else active.key,
        framework=next(map(framework_of, active.all_records()), None),
        branches=branches,
    )


SUMMARIES = Section(SUMMARY, summary_of)


def list_conversations(
    history: GitHistory, prefix: str, limit: int | None, before: str | None
) -> list[ConversationInfo]:
    """List the conversations whose names start with `prefix`, the latest first."""
    history.check_is_a_store()
    if limit is not None and limit < 0:
        raise ValueError("The limit must be 0 or more.")
    after = None if before is None else _rank(before)
    namespaces = find_namespaces(history.repository.refs, history.ref_names, prefix.split("/")[:-1])
    catalog = Catalog(history.within(namespaces[0]) if len(namespaces) == 1 else history)
    infos = (_info(history, *each) for each in catalog.latest_first(SUMMARIES, after))
    page = list(islice((each for each in infos if each.name.startswith(prefix)), limit))
    catalog.skip_errors("list")
    return page


def list_names(history: GitHistory) -> list[str]:
    """List the names of all conversations, from the refs and without the catalog."""
    names = []
    for conversation in history.conversation().with_nested():
        try:
            if conversation.exists:
                names.append(relative_name(history.ref_names, conversation.name))
        except SessionError as error:
            name = printable(conversation.namespace)
            logger.warning("%s is left out of the list: %s", name, error)
    return sorted(names)


def _info(history: GitHistory, namespace: str, summary: Summary) -> ConversationInfo:
    return ConversationInfo(
        relative_name(history.ref_names, summary["name"]),
        summary["title"],
        summary["meta"],
        summary["created"],
        summary["updated"],
        summary["active_branch"],
        f"{summary['updated']}:{namespace}",
    )


def _rank(cursor: str) -> Rank:
    updated, colon, namespace = cursor.partition(":")
    if not (colon and updated.removeprefix("-").isdecimal() and len(updated) <= 20):
        raise SessionError("invalid_ref", "`before` takes the `cursor` of a listed conversation.")
    return -int(updated), namespace
