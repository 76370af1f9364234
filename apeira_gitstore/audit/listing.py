"""Listing a store's branches, with a summary of each."""

from dataclasses import dataclass

from apeira_gitstore.audit.tips import NamedTip, named_tips
from apeira_gitstore.history.conversations import first_prompt
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class BranchSummary:
    """An overview of one branch.

    `conversation` is the branch's name up to its last slash. `entries` does not count events.
    """

    branch: str
    conversation: str
    is_head: bool
    first_words: str
    entries: int
    bytes: int
    last_activity: int
    ref: str


async def list_branches(store: GitStore, progress: Progress | None = None) -> list[BranchSummary]:
    """Summarise every branch, grouped by conversation, most recently active first."""
    tips = await store.backend.run(lambda history: named_tips(history, progress))
    found = await store.backend.run(
        lambda history: [_summary(named, history.ref_names) for named in tips if named.is_branch]
    )
    found.sort(key=lambda each: -each.last_activity)
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(e.conversation for e in found))}
    return sorted(found, key=lambda each: ranks[each.conversation])


def _summary(named: NamedTip, ref_names: RefNames) -> BranchSummary:
    records = named.tip.all_records()
    return BranchSummary(
        named.name,
        named.name.rpartition("/")[0],
        named.is_head,
        first_prompt(records),
        sum(not record.is_event for record in records),
        sum(len(record.data) for record in records),
        max((record.timestamp for record in records), default=0),
        ref_names.branches + named.name,
    )
