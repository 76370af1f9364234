"""The pure rule that merges an imported conversation into the branches that a store has.

A branch only grows. Each line of history in the source continues the branch that ends on one of
its messages. If there is none, it gets a new branch from the last message that is stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count, takewhile
from typing import NamedTuple

import orjson

from apeira.backend import Node, Record, kind_of, nodes_of
from apeira_gitstore.format import injected
from apeira_gitstore.format.imported import (
    SIDE_BRANCH_PREFIX,
    imported_from,
    side_branch_name,
)
from apeira_gitstore.sources.common.conversation import MAIN, OMITTED, Conversation
from apeira_gitstore.sources.common.source_file import NeedsWholeFile


class Merged(NamedTuple):
    """The branches that moved, and the one that has the source's current line of history."""

    branches: dict[str, Node]
    current: str | None
    new_entries: int


def merge_import(
    root: Node,
    branches: Mapping[str, Node],
    unnamed: Iterable[Node],
    conversation: Conversation,
    *,
    is_fork: bool,
    sources: Set[str],
) -> Merged:
    """Add what the branches lack.

    `unnamed` are deleted branches and kept work, which come back only if the source adds to them.
    A fork's first messages start a branch, since its original may go on too.
    `sources` are the values of `meta.imported` that this conversation's own entries have.
    """
    merge = _Merge(
        root, [*branches.items(), *((None, tip) for tip in unnamed)], conversation, sources
    )
    current, *others = conversation.tips
    merge.current = merge.add(current, is_current=True, is_fork=is_fork)
    for tip in others:
        merge.add(tip, is_current=False, is_fork=is_fork)
    return Merged(merge.moved, merge.current, merge.new_entries)


@dataclass(eq=False)
class _Branch:
    """`end` is the id of its last message or summary that came from the source."""

    name: str | None
    tip: Node
    end: str | None = None
    ids: set[str] = field(default_factory=set)


class _Merge:
    def __init__(
        self,
        root: Node,
        tips: list[tuple[str | None, Node]],
        conversation: Conversation,
        sources: Set[str],
    ) -> None:
        self.moved: dict[str, Node] = {}
        self.current: str | None = None
        self.new_entries = 0
        self._root, self._conversation, self._sources = root, conversation, sources
        self._is_message = cache(_is_message)
        self._in_source = {r.id for node in nodes_of(conversation.tips) for r in node.records}
        self._removed = frozenset[str]().union(*(tip.removed for _, tip in tips))
        self._stored: dict[str, Record] = {}
        self._holders: dict[str, list[_Branch]] = defaultdict(list)
        self._branches = [_Branch(name, tip) for name, tip in tips]
        for branch in self._branches:
            self._note(branch, branch.tip.all_records())

    def add(self, tip: Node, *, is_current: bool, is_fork: bool) -> str | None:
        """Merge one line of history, and return the name of the branch that has it.

        The line continues a branch, or starts one, or is stored already but for some events.
        """
        line = [record for record in tip.all_records() if record.id not in self._removed]
        messages = [at for at, record in enumerate(line) if self._is_message(record)]
        branch, shared = self._closest([line[at].id for at in messages], line)
        if self._conversation.is_tail and not shared:
            raise NeedsWholeFile
        start = messages[shared - 1] + 1 if shared else 0
        # New events and summaries from before the shared point are appended late. New inputs from
        # there, such as injected context, are skipped, since their position matters.
        late = [r for r in line[:start] if r.type != "input" and r.id not in self._stored]
        has_new_messages = shared < len(messages)
        first_new = messages[shared] if has_new_messages else len(line)
        # A fork's new messages get a branch of their own, and so does a line that was abandoned.
        may_continue = False
        if branch and branch.name:
            may_continue = not (has_new_messages and (is_fork or branch.name == self.current))
        if branch and may_continue and self._continues(branch, line, first_new):
            self._append(branch, late + line[start:])
            return branch.name
        # The current line ends before its branch does, so the source has gone back.
        is_rewound = branch and branch.name and is_current and branch.end in self._in_source
        if has_new_messages or is_rewound or not (branch or self._branches):
            own_ids = (r.id for r in line[start:] if not r.is_event)
            name_seed = next(own_ids, f"{tip.target_id} end")
            base = self._fork_point(branch, line, start)
            branch = _Branch(self._new_name(name_seed, is_current), base)
            self._branches.append(branch)
            self._note(branch, base.all_records())
            self._append(branch, late + line[start:])
            self.moved[str(branch.name)] = branch.tip
        elif branch and branch.name:
            self._append(branch, [r for r in line if r.is_event and r.id not in self._stored])
        return branch.name if branch else None

    def _closest(self, messages: list[str], line: list[Record]) -> tuple[_Branch | None, int]:
        """Find the branch that has the most of these messages, counting from the first."""

        def shared(branch: _Branch) -> int:
            return sum(1 for _ in takewhile(branch.ids.__contains__, messages))

        known = sum(1 for _ in takewhile(self._stored.__contains__, messages))
        holders = self._holders[messages[known - 1]] if known else []
        counts = {branch: shared(branch) for branch in holders}
        if not known or max(counts.values()) < known:
            counts = {branch: shared(branch) for branch in self._branches}
        most = max(counts.values(), default=0)
        ids = {record.id for record in line}

        def rank(branch: _Branch) -> tuple[bool, ...]:
            is_open = self._is_open(branch)
            is_preferred = branch.name == self._conversation.branch
            return is_open and branch.end in ids, bool(branch.name), is_preferred, is_open

        return max((b for b, n in counts.items() if n == most), key=rank, default=None), most

    def _is_open(self, branch: _Branch) -> bool:
        """Whether an import may add to a branch. It leaves a person's own fork alone."""
        name = branch.name or ""
        if name in (MAIN, self._conversation.branch) or name.startswith(SIDE_BRANCH_PREFIX):
            return True
        # Another branch is the import's own, renamed, if no other has its last imported message.
        named_holders = [each for each in self._holders[branch.end or ""] if each.name]
        return bool(name) and named_holders == [branch]

    def _continues(self, branch: _Branch, line: list[Record], first_new: int) -> bool:
        """Whether the line goes on from the branch's last imported message, if it has one."""
        if branch.end is None:
            is_empty_or_emptied = not branch.tip.target_id or bool(branch.tip.removed)
            return self._is_open(branch) and is_empty_or_emptied
        return self._is_open(branch) and any(r.id == branch.end for r in line[:first_new])

    def _fork_point(self, branch: _Branch | None, line: list[Record], start: int) -> Node:
        """Return the last stored node before the line's first new message."""
        path = branch.tip.path() if branch else [self._root]
        before = {record.id for record in line[:start] if not record.is_event}
        holding = (i for i, node in enumerate(path) if any(r.id in before for r in node.records))
        at = max(holding, default=0)
        between = {r.id for r in takewhile(lambda r: not self._is_message(r), line[start:])}
        following = takewhile(lambda node: {r.id for r in node.records} <= between, path[at + 1 :])
        return [path[at], *following][-1]

    def _new_name(self, first_own_id: str, is_current: bool) -> str:
        taken = {each.name for each in self._branches}
        if is_current and not any(taken):
            return MAIN
        base = side_branch_name(first_own_id)
        names = chain([base], (f"{base}-{number}" for number in count(2)))
        return next(name for name in names if name not in taken)

    def _append(self, branch: _Branch, records: list[Record]) -> None:
        """Append the records that a branch lacks. One that is stored keeps its stored form."""
        lacking = (r for r in records if r.id not in branch.ids and r.type != OMITTED)
        new = [self._stored.get(r.id, r) for r in lacking]
        if new:
            self.new_entries += sum(not (r.is_event or r.id in self._stored) for r in new)
            self.moved[str(branch.name)] = branch.tip = branch.tip.extended((r,) for r in new)
            self._note(branch, new)

    def _note(self, branch: _Branch, records: list[Record]) -> None:
        for record in records:
            self._stored.setdefault(record.id, record)
            self._holders[record.id].append(branch)
            branch.ids.add(record.id)
        for record in reversed(records):
            is_from_source = record.id in self._in_source or imported_from(record) in self._sources
            if is_from_source and (record.type == "compact" or self._is_message(record)):
                branch.end = record.id
                break


def _is_message(record: Record) -> bool:
    """Whether an entry is an input other than reasoning or context.

    Lines are matched by these alone, since a resumed session leaves the others out.
    """
    is_input = record.type == "input" and kind_of(record.value) != "reasoning"
    return is_input and not orjson.loads(record.meta).get(injected.KEY)
