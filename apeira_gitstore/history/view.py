"""The refs of a namespace, as the `View` that session operations read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from apeira import SessionError
from apeira.backend import Group, Node, Position, Record, is_valid_name, nodes_of
from apeira_gitstore.format.imported import framework_of
from apeira_gitstore.history.authors import with_authors
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.erasure_records import ErasureRecords
from apeira_gitstore.history.gate import redacted
from apeira_gitstore.history.reader import oid_of
from apeira_gitstore.history.ref_names import name_for_detached
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.repository import Repository

_REPEATS_THE_PAST = ("state", "event", "compact")  # Entry types that can quote earlier text.


class GitView:
    """A conversation's branches and, unless it `is_alone`, those of the conversations inside it.

    Given `unreadable`, it records unreadable branches there and skips them instead of raising.
    """

    def __init__(
        self,
        conversation: Conversation,
        repository: Repository,
        erasures: ErasureRecords,
        unreadable: dict[str, SessionError] | None,
        is_alone: bool,
    ) -> None:
        self.conversation = conversation
        self.is_alone = is_alone
        self.refs = conversation.refs
        self.ref_names = conversation.ref_names
        self.root = conversation.reader.root
        self._reader = conversation.reader
        self._objects = repository.objects
        self._removals = repository.removals
        self._erasures = erasures
        self._unreadable = unreadable

    def head(self) -> Position | None:
        head = self.conversation.head()
        if isinstance(head, bytes):
            return self._load("HEAD", head)
        if head is None or self._sees(head):
            return head
        return self.conversation.active_branch()

    def names(self) -> list[str]:
        prefix = self.ref_names.branches
        live = self.refs.live
        listed = live.children(prefix) if self.is_alone else live.names(prefix)
        found = []
        for name in listed:
            tip = self.refs.commit(prefix + name)
            with self.skipping_unreadable(name):
                if tip and self._reader.is_conversation(tip):
                    found.append(name)
        return found

    def own_names(self) -> list[str]:
        return self.conversation.branch_names

    def branch(self, name: str) -> Node | None:
        return self._load(name, self.conversation.tip(name)) if self._sees(name) else None

    def tip_key(self, name: str) -> str | None:
        tip = self.refs.commit(self.ref_names.branches + name) if self._sees(name) else None
        return tip.decode() if tip else None

    def latest_first(self, name: str) -> Iterator[Record]:
        return self._reader.latest_first(str(self.tip_key(name)).encode())

    def follow_renames(self, position: Position, last_key: str | None = None) -> Position:
        """Return where a session's position is now, after any rename, sync or erasure."""
        if isinstance(position, str):
            return self._follow_branch(position, last_key)
        name = name_for_detached(position)
        commit = oid_of(position)
        if self._is_destroyed(commit.decode()):
            commit = self._rewritten(position)
        is_named = self.refs.commit(self.ref_names.branches + name) == commit
        return name if is_named else self._reader.load(commit)

    def _follow_branch(self, branch: str, last_key: str | None) -> str:
        if last_key is not None and last_key == self.tip_key(branch):
            return branch
        last_tip = None
        if last_key and not self._is_destroyed(last_key):
            last_tip = last_key.encode()
        name = self.conversation.current_name(branch, last_tip)
        if last_tip and name == branch and self._is_name_reused(name, last_tip):
            raise SessionError(
                "not_found", "This conversation was renamed. Open it by its new name."
            )
        return name if self._sees(name) else branch

    def with_authors(self, tip: Node, nodes: Sequence[Node]) -> list[Group]:
        return with_authors(self._objects, self._reader.ancestry, tip, nodes)

    def authors(self, tip: Node, nodes: Sequence[Node]) -> dict[str, str | None]:
        """Map the id of each entry in `nodes` to its author, as `Name <email>`."""
        authors = {}
        for group in self.with_authors(tip, nodes):
            for record in group:
                author = record.author
                if author:
                    author = author.rsplit(" ", 2)[0]  # Without the time and its zone.
                authors[record.id] = author
        return authors

    def prepare_for_storage(self, record: Record) -> Record:
        """Remove text that was redacted in this clone, which a running agent may still hold.

        A new message keeps its data as it was typed, and a push refuses it instead. An entry from
        a framework is redacted, since a framework stores again whatever it has in memory.
        """
        clean = redacted(record, self._erasures.gate(self.refs).texts)
        if clean is record or record.type in _REPEATS_THE_PAST or framework_of(record):
            return clean
        return record._replace(meta=clean.meta)

    def kept(self) -> Iterator[Node]:
        return self._tips_under(self.ref_names.kept)

    def trash(self) -> Iterator[Node]:
        """Yield the last tips of the branches that clones have deleted from this repository."""
        return self._tips_under(self.ref_names.trash)

    def operations(self) -> Node:
        return self.conversation.log()

    def operations_elsewhere(self) -> Iterator[Node]:
        """Yield the operation logs that other clones have shared."""
        return self._tips_under(self.ref_names.shared_logs)

    def revisions(self, text: str) -> list[Node]:
        """Resolve a tag, a remote's branch or an abbreviated commit, within this view's history."""
        commits = self._commits_named(text)[:1]
        if not commits and re.fullmatch("[0-9a-f]{4,40}", text):
            commits = self._within_view(self._objects.starting_with(text))
            commits = [each for each in commits if each.decode() not in self._removals.read()]
        return [self._reader.load(each) for each in commits if self._reader.is_conversation(each)]

    def may_hold(self, origin: str) -> bool:
        return origin in self._reader.seen_ids

    @contextmanager
    def skipping_unreadable(self, name: str) -> Iterator[None]:
        try:
            yield
        except SessionError as error:
            if self._unreadable is None:
                raise
            self._unreadable[self.ref_names.folder + name] = error

    def _sees(self, branch: str) -> bool:
        """Whether a branch is in this view, which may leave out those of nested conversations."""
        return not (self.is_alone and "/" in branch)

    def _is_destroyed(self, key: str) -> bool:
        """Whether an erasure has deleted this commit, or is deleting it."""
        is_there = key == self.root.key or self._objects.on_disk([key.encode()])
        return not is_there or key in self._removals.read()

    def _rewritten(self, old: Node) -> Oid:
        """Find the commit that an erasure has put in the place of a detached position."""
        ids = [record.id for record in old.all_records()]
        tips = list(self._own_tips())
        if head := self.refs.commit(self.ref_names.head):
            tips.append(head)
        for node in nodes_of(map(self._reader.load, filter(self._reader.is_conversation, tips))):
            ends_alike = node.key and node.records and node.records[-1].id == ids[-1]
            if ends_alike and [record.id for record in node.all_records()] == ids:
                return oid_of(node)
        return oid_of(self.root)  # It was purged.

    def _is_name_reused(self, branch: str, last_tip: Oid) -> bool:
        """Whether a branch has left for another conversation, and a new one has its name."""
        reader = self._reader
        tip = self.refs.commit(self.ref_names.branches + branch)
        with suppress(SessionError):  # The commit that it was last seen at may be gone.
            if tip and not reader.contains(tip, last_tip):
                is_another = reader.first_id(tip) != reader.first_id(last_tip)
                return is_another and bool(self.conversation.moved_to(branch, last_tip))
        return False

    def _commits_named(self, text: str) -> list[Oid]:
        if not is_valid_name(text):
            return []
        refs = [f"refs/tags/{text}"]
        remote, _, branch = text.partition("/")
        if branch:
            refs.append(self.ref_names.tracking(remote) + branch)
        refs.append(f"refs/remotes/{text}")
        return self._within_view([oid for oid in map(self.refs.commit, refs) if oid])

    def _within_view(self, objects: list[Oid]) -> list[Oid]:
        """Follow tags to commits, and keep those that the view's own refs reach."""
        commits = [commit for commit in map(self._objects.peel, objects) if commit]
        if not commits or not (self.is_alone or self.ref_names.namespace):
            return commits
        tips = set(self._own_tips())
        contains = self._reader.ancestry.contains
        return [each for each in commits if any(contains(tip, each) for tip in tips)]

    def _own_tips(self) -> Iterator[Oid]:
        """Yield the tips of the view's branches, fetched ones too, and of its work on no branch."""
        conversations = [self.conversation] if self.is_alone else self.conversation.with_nested()
        for each in conversations:
            names = each.ref_names
            for name in each.listed_names - {"HEAD"}:
                if local := self.refs.commit(names.branches + name):
                    yield local
                for remote in self.refs.remotes:
                    fetched = self.refs.commit(names.tracking(remote) + name)
                    if fetched and not each.moved_to(name, fetched):
                        yield fetched
            for folder in (names.kept, names.replaced):
                yield from self.refs.live.tips(folder).values()

    def _tips_under(self, prefix: str) -> Iterator[Node]:
        for name in self.refs.live.names(prefix):
            if tip := self._load(prefix + name, self.refs.commit(prefix + name)):
                yield tip

    def _load(self, name: str, commit: Oid | None) -> Node | None:
        with self.skipping_unreadable(name):
            return self._reader.load(commit) if commit else None
        return None
