"""A conversation: its name, its refs, its info, its active branch and its source. Blocking I/O.

A branch's full name is its conversation's namespace, a slash, and its own name.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import orjson

from apeira import SessionError
from apeira.backend import Node, Record, control, first_words, nodes_of
from apeira_gitstore.format import front_page, root
from apeira_gitstore.format.imported import ending_of
from apeira_gitstore.format.info import Info, branch_key, info_from, origin_of
from apeira_gitstore.format.injected import is_prompt, typed_text
from apeira_gitstore.history.conversation_names import SHORTENED, name_of
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import (
    DEFAULT_BRANCH,
    NAMESPACES,
    RefNames,
    namespace_in_folder,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.refs import HEADS

_TITLE_WIDTH = 60
_TAGGED = re.compile(r"\s*<([\w-]+)[ >]")


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """An overview of one conversation, as a store's `conversations()` lists it.

    `name` opens it, with the store's `conversation(name)`. `title` is the one that was set, or
    else the first words of its first prompt. `meta` is the metadata that was stored with it.
    `created` and `updated` are in milliseconds since the epoch, like an entry's `timestamp`.
    `active_branch` is the branch where a new session starts, or `None` if its head is detached.
    Pass `cursor` as `before` to `conversations()`, to get the page that follows this one.
    """

    name: str
    title: str
    meta: dict[str, Any]
    created: int
    updated: int
    active_branch: str | None
    cursor: str = field(repr=False)


class Departure(NamedTuple):
    """What became of a branch that no longer has its name.

    It was renamed to `new_ref`, or deleted if that is `None`. `tip` is its latest commit.
    """

    tip: Oid
    new_ref: str | None = None


@dataclass(frozen=True)
class Conversation:
    """One conversation, as a snapshot of the refs has it. It need not exist.

    `was_dropped` is given the full name and tip of a fetched branch. It returns whether this
    clone has purged that branch, or once had it and deleted it with Git.
    """

    ref_names: RefNames
    refs: RefSnapshot
    reader: Reader
    was_dropped: Callable[[str, Oid], bool]
    _listed: frozenset[str] | None = None  # `listed_names`, if the caller knows them already.

    @property
    def namespace(self) -> str:
        return self.ref_names.namespace or ""

    @property
    def name(self) -> str:
        """The whole name, which only the info has if the namespace is cut short."""
        if SHORTENED in self.namespace and self.info.name:
            return self.info.name
        return name_of(self.namespace)

    @property
    def origin(self) -> str:
        """The digest by which a sync and an import know it, whatever it has been renamed to."""
        return self.info.origin or origin_of(self.namespace)

    @property
    def import_marks(self) -> set[str]:
        """The digests with which an import may have marked its entries.

        That is its origin or, for a resumed session, the end of its name.
        """
        return {self.origin, ending_of(self.namespace)}

    @property
    def exists(self) -> bool:
        """Whether it has a branch, or entries on a detached head."""
        if self.branch_names:
            return True
        head = self.head()
        return isinstance(head, bytes) and head != root.COMMIT and self.reader.is_conversation(head)

    def at(self, namespace: str, listed: Iterable[str] | None = None) -> "Conversation":
        """Return the conversation in another namespace, given in full."""
        names = None if listed is None else frozenset(listed)
        ref_names = self.ref_names.within(namespace)
        return Conversation(ref_names, self.refs, self.reader, self.was_dropped, names)

    def owner_of(self, branch: str) -> tuple["Conversation", str]:
        """Split a branch's name, relative to this conversation, into its owner and its own name."""
        namespace, _, name = (self.ref_names.folder + branch).rpartition("/")
        owner = self if namespace == self.namespace else self.at(namespace)
        return owner, name

    def with_nested(self) -> list["Conversation"]:
        """List this conversation and those inside it, from the names of refs alone.

        Some may turn out not to exist.
        """
        names = self.ref_names
        live = self.refs.live
        found: dict[str, set[str]] = defaultdict(set)
        for folder in self._branch_folders():
            for name in live.names(folder):
                namespace, _, branch = (names.folder + name).rpartition("/")
                found[namespace].add(branch)
        namespaces = {self.namespace, *found, *self.nested_with_detached_heads()}
        return [self.at(each, found[each]) for each in sorted(namespaces)]

    def nested_namespaces(self) -> list[str]:
        """List this namespace, and those inside it that have a branch or other work, by name."""
        names = self.ref_names
        live = self.refs.live
        branches = (name for folder in self._branch_folders() for name in live.names(folder))
        found = {(names.folder + name).rpartition("/")[0] for name in branches}
        folders = (each for each in live.folders(NAMESPACES) if each.startswith(names.nested_stem))
        others = {namespace_in_folder(each) for each in folders} - found
        with_other_work = {each for each in others if self.at(each).has_refs}
        return sorted({self.namespace, *found, *with_other_work})

    @property
    def has_refs(self) -> bool:
        return bool(self.listed_names or self.private_refs())

    def nested_with_detached_heads(self) -> list[str]:
        """List the namespaces inside this one whose head has ever been detached."""
        folders = self.refs.live.folders_with(NAMESPACES, self.ref_names.nested_stem, "detached")
        return list(map(namespace_in_folder, folders))

    def private_refs(self) -> list[str]:
        """List the refs of its log, kept work and detached head. Empty outside any namespace."""
        if not self.namespace:
            return []
        folder = self.ref_names.private
        return [folder + name for name in self.refs.live.names(folder)]

    @cached_property
    def listed_names(self) -> frozenset[str]:
        """The names of its local and remote-tracking branches, without checking their commits."""
        if self._listed is not None:
            return self._listed
        return frozenset().union(*map(self.refs.live.children, self._branch_folders()))

    @cached_property
    def branch_names(self) -> list[str]:
        """Its branches: the local ones, and those that were only fetched and never dropped."""
        return sorted(filter(self.has_branch, self.listed_names - {"HEAD"}))

    @property
    def has_local_branch(self) -> bool:
        return any(map(self.is_local, self.listed_names))

    def has_branch(self, name: str) -> bool:
        tip = self.tip(name)
        if tip is None or not self.reader.is_conversation(tip):
            return False
        return self.is_local(name) or not self.was_dropped(self.ref_names.folder + name, tip)

    def is_local(self, branch: str) -> bool:
        return self.refs.value(self.ref_names.branches + branch) is not None

    def branches(self) -> dict[str, Node]:
        tips = {name: self.tip(name) for name in self.branch_names}
        return {name: self.reader.load(tip) for name, tip in tips.items() if tip}

    def ref_of(self, branch: str) -> str | None:
        """Find a branch's ref. As `git switch` does, fall back to a remote-tracking branch."""
        ref = self.ref_names.branches + branch
        if self.refs.commit(ref):
            return ref
        for remote in self.refs.remotes:
            fetched = tracking_ref(ref, remote)
            if tip := self.refs.commit(fetched):
                has_left = any(self._is_copy_of(tip, each) for each in self.departures(branch))
                return None if has_left else fetched
        return None

    def tip(self, branch: str) -> Oid | None:
        ref = self.ref_of(branch)
        return self.refs.commit(ref) if ref else None

    def departures(self, branch: str) -> list[Departure]:
        """List what became of the branches that have had this name here, a deletion first."""
        ref = self.ref_names.branches + branch
        found = []
        if last := self.refs.commit(self.ref_names.deleted(branch)):
            found.append(Departure(last))
        for new_ref in self.refs.renames(self.ref_names.heads).get(ref, ()):
            if new_ref == ref:
                continue
            if tip := self.refs.commit(new_ref):
                found.append(Departure(tip, new_ref))
        return found

    def current_name(self, branch: str, last_tip: Oid | None = None) -> str:
        """Return the name that a branch has now, after any renames within this namespace.

        `last_tip` is where the caller last saw it, which tells it from a new branch of that name.
        """
        prefix = self.ref_names.branches
        tip = self.refs.commit(prefix + branch)
        if tip and last_tip in (None, tip):
            return branch
        with suppress(SessionError):  # The commit that it was last seen at may be gone.
            if tip and last_tip and self.reader.ancestry.contains(tip, last_tip):
                return branch
            for new_tip, new_ref in self.departures(branch):
                if new_ref is None:
                    break
                is_same = last_tip is None or self.reader.has_all_entries(new_tip, of=last_tip)
                if is_same and new_ref.startswith(prefix):
                    return new_ref.removeprefix(prefix)
        return branch

    def moved_to(self, branch: str, tip: Oid) -> str | None:
        """Return a branch's new ref, if the one at `tip` has moved to another conversation."""
        for each in self.departures(branch):
            is_elsewhere = each.new_ref and parse_ref(each.new_ref).namespace != self.namespace
            if is_elsewhere and self._is_copy_of(tip, each):
                return each.new_ref
        return None

    def former_namespaces(self) -> set[str]:
        """List the namespaces from which its branches, or nested ones, were moved in this clone."""
        found = set()
        for old, new_refs in self.refs.renames(self.ref_names.heads).items():
            if any(each.startswith(self.ref_names.branches) for each in new_refs):
                found.add(parse_ref(old).namespace)
        return found - {self.namespace, ""}

    @cached_property
    def info_tip(self) -> Node:
        """The last node of its info. A conversation that was only fetched uses the remote's."""
        ref = self.ref_names.info
        tip = self.refs.commit(ref)
        if tip is None:
            fetched = (self.refs.commit(tracking_ref(ref, each)) for each in self.refs.remotes)
            tip = next(filter(None, fetched), None)
            if tip and (self.has_local_branch or not self.branch_names):
                tip = None
        return self.reader.load(tip or root.COMMIT)

    @cached_property
    def info(self) -> Info:
        return info_from(self.info_tip.all_records())

    def log(self) -> Node:
        """Return the log of the branch operations that were made in its namespace."""
        return self.reader.load(self.refs.commit(self.ref_names.operations) or root.COMMIT)

    def checked_out(self) -> str | None:
        """Return the branch that its namespace's head is on, which may be a nested one's."""
        if not self.namespace:
            value = self.refs.value("HEAD")
            return self.current_name(value.removeprefix(HEADS)) if isinstance(value, str) else None
        checkout = self.log().last(control.CHECKOUT)
        if checkout is None:
            return self.recorded_branch()
        name: str | None = checkout.value["target"].get("name")
        if name is None:
            return None
        if "/" not in name:
            recorded = self.recorded_branch(name)
            if recorded:
                return recorded
        return self.current_name(name)

    def head(self) -> str | Oid | None:
        """Return its namespace's head: a branch that exists, a detached commit, or `None`."""
        if self.ref_names.is_beside_code and not self.namespace:
            return None
        name = self.checked_out()
        if name is not None:
            tip = self.tip(name)
            if not tip:
                return None
            is_front_page = name == front_page.BRANCH and self.reader.is_front_page(tip)
            return None if is_front_page else name
        value = self.refs.value(self.ref_names.head)
        return value if isinstance(value, bytes) else None

    def recorded_branch(self, likely: str = DEFAULT_BRANCH) -> str | None:
        """Return the branch that the info names as active. `likely` is tried first, for speed."""
        key = self.info.active_key
        if key is None:
            return None
        if key == branch_key(likely) and self.is_local(likely):
            return likely
        for name in chain(self.branch_names, self._former_branch_names()):
            if branch_key(name) == key:
                current = self.current_name(name)
                if current in self.branch_names:
                    return current
        return self._default_branch()

    def active_branch(self) -> str | None:
        """Return the branch where a new session starts, or `None` if the head is detached.

        Unlike `head`, this is never a branch of a nested conversation.
        """
        head = self.head()
        if isinstance(head, bytes):
            return None
        if head is not None and "/" not in head:
            return head
        return self.recorded_branch() or self._default_branch()

    def active_tip(self) -> Node:
        head = self.active_branch() or self.head()
        tip = self.tip(head) if isinstance(head, str) else head
        return self.reader.load(tip or root.COMMIT)

    def title(self) -> str:
        if self.info.title is not None:
            return self.info.title
        return first_prompt(self.active_tip().all_records())

    def describe(self) -> ConversationInfo | None:
        """Return an overview, or `None` if it does not exist."""
        if not self.exists:
            return None
        tips = [self.active_tip(), self.info_tip, *self.branches().values()]
        times = times_in(self.reader, tips) or times_in(self.reader, [self.log()]) or [0]
        return ConversationInfo(
            name=self.name,
            title=self.title(),
            meta=self.info.meta,
            created=min(times),
            updated=max(times),
            active_branch=self.active_branch(),
            cursor=f"{max(times)}:{self.namespace}",
        )

    def _is_copy_of(self, fetched: Oid, departure: Departure) -> bool:
        """Whether a fetched tip is the remote's copy of a branch that was deleted or renamed here.

        If the remote has added entries, it is still the renamed branch, but not the deleted one.
        """
        if self.reader.has_all_entries(departure.tip, of=fetched):
            return True
        if departure.new_ref is None:
            return False
        return self.reader.first_id(departure.tip) == self.reader.first_id(fetched)

    def _default_branch(self) -> str | None:
        names = self.branch_names
        return DEFAULT_BRANCH if DEFAULT_BRANCH in names else min(names, default=None)

    def _former_branch_names(self) -> Iterator[str]:
        for ref in self.refs.renames(self.ref_names.heads):
            if parse_ref(ref).namespace == self.namespace:
                yield ref.removeprefix(self.ref_names.branches)

    def _branch_folders(self) -> list[str]:
        return [self.ref_names.branches, *map(self.ref_names.tracking, self.refs.remotes)]


def times_in(reader: Reader, tips: Iterable[Node]) -> list[int]:
    """List the times of the entries up to some tips, or the commits' dates if none has a time."""
    tips = [tip for tip in tips if tip.key and tip.parent]
    times = [each.timestamp for node in nodes_of(tips) for each in node.records if each.timestamp]
    return times or [reader.commit_time(tip) for tip in tips]


def first_prompt(records: Iterable[Record]) -> str:
    """Return the first words that the user wrote, skipping a program's `<tagged>` context."""
    for record in records:
        if record.type != "input":
            continue
        item = record.value
        if not is_prompt(item, orjson.loads(record.meta)):
            continue
        text = typed_text(item)
        if text and not _is_wrapped_in_a_tag(text):
            return first_words(text, _TITLE_WIDTH)
    return ""


def _is_wrapped_in_a_tag(text: str) -> bool:
    tag = _TAGGED.match(text)
    return tag is not None and text.endswith(f"</{tag[1]}>")
