"""A store's commits and refs, as seen from one namespace. Everything here blocks."""

import logging
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

from apeira import SessionError
from apeira.backend import Item, Node, check_free
from apeira_gitstore.format import root
from apeira_gitstore.history import conversation_names
from apeira_gitstore.history.cache import CacheFiles
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.erasure_records import shared_erasures
from apeira_gitstore.history.reader import oid_of, shared_reader
from apeira_gitstore.history.ref_names import (
    PRIVATE,
    PRIVATE_HEADS,
    RefNames,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.history.sync_state import SyncState
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.history.view import GitView
from apeira_gitstore.history.writer import CommitWriter
from apeira_gitstore.repo import location
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.refs import HEADS, MANY_REFS, RefMoved, Value
from apeira_gitstore.repo.repository import Repository

T = TypeVar("T")

logger = logging.getLogger("apeira")

_ATTEMPTS = 20
_BRANCHES_SAMPLED = 16
_REFS_PER_LOCK = 8
_CALL_LOOKBACK = 256  # How far back to look for the call that a result answers.


class RunBlocking(Protocol):
    async def __call__(self, work: Callable[["GitHistory"], T], /) -> T:
        """Do blocking work on one of the repository's threads."""


class GitHistory:
    """The branches of a store or a namespace. Use it on the repository's thread only.

    With `is_alone`, its views leave out the conversations inside the namespace.
    """

    def __init__(self, repository: Repository, namespace: str | None, sign: bool = False) -> None:
        self.repository = repository
        self.path = repository.path
        self.own_folder = repository.own_folder
        self.objects = repository.objects
        self.settings = repository.settings
        self.is_alone = False
        self.ref_names = RefNames(namespace)
        self.reader = shared_reader(repository)
        self.writer = CommitWriter(repository, sign)
        self.erasures = shared_erasures(repository)
        self.unreadable: dict[str, SessionError] | None = None
        self.sync_state = SyncState(repository.own_folder)

    @property
    def ancestry(self) -> Ancestry:
        return self.reader.ancestry

    def open(self) -> None:
        """Clear up after a crash, and find out where this repository keeps its branches."""
        self.repository.recover()
        if self.is_beside_code():
            self.ref_names = RefNames(self.ref_names.namespace, PRIVATE_HEADS)

    def check_is_a_store(self) -> None:
        """Raise for a code repository with no conversations, unless a namespace is given."""
        names = self.ref_names
        if names.is_beside_code and not names.namespace:
            refs = self.repository.refs
            folders = [names.heads, *map(names.tracking, refs.remotes())]
            if not any(map(refs.has_any, folders)):
                raise location.not_a_store_error(self.path)

    def is_beside_code(self) -> bool:
        """Whether this is a code repository, where our branches go under `PRIVATE_HEADS`."""
        if self.repository.refs.has_any(PRIVATE_HEADS):
            return True
        if not self.holds_other_work():
            return False
        # A conversation branch outside any namespace makes it a store, whatever is checked out.
        refs = self.repository.refs
        tips = (refs.resolve(HEADS + name) for name in refs.children(HEADS))
        return not any(map(self.is_ours, filter(None, tips)))

    def conversation_remotes(self) -> list[str]:
        """List the remotes that may have conversations. In a code repository, not all do."""
        names = self.ref_names.within(None)
        remotes = self.settings.remote_names()
        if not names.is_beside_code:
            return remotes
        chosen = self.settings.get_all("apeira", "remote")
        refs = self.repository.refs
        return [each for each in remotes if each in chosen or refs.has_any(names.tracking(each))]

    def holds_other_work(self) -> bool:
        """Whether the repository seems to hold something besides conversations, such as code."""
        refs = self.repository.refs
        if head := refs.resolve("HEAD"):
            return self._is_code(head)
        worktree = self.repository.own_worktree()
        if worktree and location.other_files(worktree.root):
            return True
        # Opening a store must not read the branches of all its conversations.
        names = {*refs.children(HEADS), *refs.some_names(HEADS, _BRANCHES_SAMPLED)}
        tips = filter(None, (refs.resolve(HEADS + name) for name in names))
        return any(map(self._is_code, tips))

    def _is_code(self, commit: Oid) -> bool:
        return not (self.reader.is_conversation(commit) or self.reader.is_front_page(commit))

    def within(self, namespace: str | None) -> "GitHistory":
        """Return this history as seen from another namespace."""
        other = copy(self)
        other.ref_names = self.ref_names.within(namespace)
        other.is_alone = False
        return other

    def inside(self, namespace: str) -> "GitHistory":
        """Return this history as seen from a namespace that is given relative to this one."""
        return self.within(self.ref_names.absolute(namespace))

    def alone(self) -> "GitHistory":
        """Return this history without the conversations inside its namespace."""
        other = copy(self)
        other.is_alone = True
        return other

    def on(self, repository: Repository, sign: bool) -> "GitHistory":
        """Return this history for use with another thread's `Repository` of the same store."""
        other = GitHistory(repository, None, sign)
        other.ref_names = self.ref_names
        return other

    def cache_files(self) -> CacheFiles:
        return CacheFiles(self.repository.cache_folder, self.repository.removals)

    def snapshot(self) -> RefSnapshot:
        return RefSnapshot(self.repository.refs)

    def conversation(self, refs: RefSnapshot | None = None) -> Conversation:
        """Return the namespace's conversation, as the refs are now or as a snapshot has them."""
        return Conversation(self.ref_names, refs or self.snapshot(), self.reader, self._was_dropped)

    def view(self, refs: RefSnapshot | None = None) -> GitView:
        conversation = self.conversation(refs)
        return GitView(conversation, self.repository, self.erasures, self.unreadable, self.is_alone)

    def find_namespace(self, name: str) -> str:
        """Return the full namespace of a conversation whose name is relative to this history."""
        return conversation_names.find_namespace(self.repository.refs, self.ref_names, name)

    def transact(self, plan: Callable[[Transaction], T]) -> T:
        """Have `plan` fill a transaction, and commit it. If Git moves a ref first, plan again."""
        with Transaction(self.repository) as transaction:
            transaction.lock()
            for _ in range(_ATTEMPTS):
                outcome = plan(transaction)
                with suppress(RefMoved):
                    transaction.commit()
                    return outcome
                transaction.restart()
        raise SessionError("busy", "Git keeps moving this branch. Try again when it has finished.")

    def set_refs(self, targets: Mapping[str, Value | None]) -> None:
        """Set unrelated refs to stored commits, letting other writers in between."""
        now = self.snapshot()
        changed = {ref: value for ref, value in targets.items() if now.value(ref) != value}
        new = {ref: value for ref, value in changed.items() if not now.value(ref)}
        batches: list[Targets] = []
        if len(new) > MANY_REFS:  # These take only one write of `packed-refs`.
            batches.append(new)
            changed = {ref: value for ref, value in changed.items() if ref not in new}
        rest = iter(changed.items())
        while some := dict(islice(rest, _REFS_PER_LOCK)):
            batches.append(some)
        for batch in batches:
            self.transact(partial(Transaction.update, targets=batch))

    def refs(self) -> list[str]:
        """List the branches, private refs and remote-tracking refs that may hold conversations.

        Erasure records and notes are left out, since they belong to no conversation.
        """
        refs = sorted(self.ref_values())
        return refs if self.ref_names.namespace else ["HEAD", *refs]

    def ref_values(self) -> dict[str, Oid]:
        """Map each of `refs()` except `HEAD` to an object id, without reading the objects."""
        own_folder = self.ref_names.folder
        values = {}
        for folder in (HEADS, "refs/remotes/", PRIVATE):
            for name, tip in self.repository.refs.tips(folder).items():
                ref = folder + name
                kind, full_name, _ = parse_ref(ref)
                if kind in ("erasures", "erasure-notes"):
                    continue
                is_remote_head = kind == "branch" and full_name == "HEAD"
                if f"{full_name}/".startswith(own_folder) and not is_remote_head:
                    values[ref] = tip
        return values

    def tips(self, now: RefSnapshot | None = None, refs: list[str] | None = None) -> dict[str, Oid]:
        """Map each of `refs()`, or of the given refs, that is a conversation to its tip."""
        if refs is None:
            refs = self.refs()
        snapshot = now or self.snapshot()
        values = zip(refs, map(snapshot.value, refs), strict=True)
        return {ref: tip for ref, tip in values if isinstance(tip, bytes) and self.is_ours(tip)}

    def detach_head_if_on(self, transaction: Transaction, deleted: Set[str], commit: Oid) -> None:
        """Detach `HEAD` at `commit`, if its branch is being deleted.

        Switching branches instead would send the user's next message to the wrong conversation.
        """
        if transaction.before.value("HEAD") in deleted:
            logger.warning("The checked-out branch is gone, so the head is on no branch now.")
            transaction.set("HEAD", commit)

    def check_may_write(self) -> None:
        if self.ref_names.is_beside_code and not self.ref_names.namespace:
            raise location.not_a_store_error(self.path)

    def claim(self, branch: str) -> Callable[[], None] | None:
        """Lock a branch for a turn. Return the function that releases it, or `None` if busy."""
        return self.repository.claim(self.ref_names.folder + branch)

    def has_running_turn(self, branch: str) -> bool:
        release = self.claim(branch)
        if release:
            release()
        return release is None

    def names_under(self, prefix: str) -> list[str]:
        """List the refs under `prefix`, with the prefix removed."""
        return self.repository.refs.names(prefix)

    def tips_under(self, prefix: str) -> dict[str, Oid]:
        """Map each ref under `prefix`, with the prefix removed, to its commit."""
        return dict(sorted(self.repository.refs.tips(prefix).items()))

    def is_ours(self, commit: Oid) -> bool:
        """Whether a commit is a conversation, in this format version or a newer one."""
        if self.reader.has_loaded(commit):
            return True
        tree = self.objects.commit(commit).tree
        return root.VERSION_FILE in self.objects.tree(tree)

    def has_commit(self, commit: Oid) -> bool:
        return bool(self.objects.on_disk([commit]))

    def commit(self, transaction: Transaction, parent: Node, node: Node) -> Node:
        """Write a node's records as a commit on `parent`, and return the stored node."""
        gate = self.erasures.gate(transaction.before)
        records = node.records
        if gate.index.records:
            records = tuple(map(gate.cleared, records))
        commit = oid_of(parent)
        written = self.writer.add(
            commit, records, _inputs_before(parent), self.reader.removed_paths(commit)
        )
        if any(each.author for each in records):
            records = tuple(each._replace(author=None) for each in records)
        return self.reader.remember_written(written, commit, records)

    def check_branch_is_free(self, name: str) -> None:
        """Raise `exists` if a new branch would clash with one in any namespace."""
        branch = self.ref_names.folder + name
        check_free(branch, [*self.repository.refs.clashing_names(self.ref_names.heads, branch)])

    def _was_dropped(self, branch: str, tip: Oid) -> bool:
        """Whether a fetched branch is one that this clone had and deleted, or that was purged."""
        if self.sync_state.has_synced(self.ref_names.within(None).digest(branch), tip):
            return True
        index = self.erasures.gate(self.snapshot()).index
        purges = [each for each in index.records if each.covers(branch)]
        if not purges:
            return False
        ids = (record.id for record in self.reader.load(tip).all_records())
        if self.is_emptied(branch, tip):
            return True
        return any(purge.names_entry(id) for id in ids for purge in purges)

    def is_emptied(self, branch: str, tip: Oid) -> bool:
        """Whether a fetched branch is what a purge left, where the host would not delete it."""
        if tip != root.COMMIT:
            return False
        now = self.snapshot()
        if "/" in branch:
            info = self.ref_names.within(branch.rpartition("/")[0]).info
            if any(now.value(tracking_ref(info, remote)) for remote in now.remotes):
                return False
        return any(each.covers(branch) for each in self.erasures.gate(now).index.records)


def _inputs_before(tip: Node) -> Iterator[Item]:
    for node in islice(tip.ancestry(), _CALL_LOOKBACK):
        yield from (record.value for record in node.records if record.type == "input")
