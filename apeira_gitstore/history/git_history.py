"""Writing a session's changes as commits and ref updates. Everything here blocks."""

import logging
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

from apeira import SessionError, entry
from apeira.backend import Change, Node, Record, View, check_free, control, disk
from apeira_gitstore.format import root
from apeira_gitstore.history.erasure_log import ErasureLog
from apeira_gitstore.history.reader import shared_reader
from apeira_gitstore.history.ref_names import PRIVATE, PRIVATE_HEADS, RefNames, parse_ref
from apeira_gitstore.history.sync_state import SyncState
from apeira_gitstore.history.view import GitView
from apeira_gitstore.history.writer import CommitWriter
from apeira_gitstore.repo import location
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS, RefMoved, RefUpdate, Value
from apeira_gitstore.repo.repository import Repository

T = TypeVar("T")


Targets = dict[str, Value | None]
"""New values for refs, in the order in which to set them. `None` deletes."""

logger = logging.getLogger("apeira")

_ATTEMPTS = 20
_BRANCHES_SAMPLED = 16
_MANY_REFS = 100
_REFS_PER_LOCK = 8
_CALL_LOOKBACK = 256  # How far back to look for the call that a result answers.


class RunBlocking(Protocol):
    async def __call__(self, work: Callable[["GitHistory"], T], /) -> T:
        """Do blocking work on one of the repository's threads."""


class GitHistory:
    """The branches of a store or a namespace. Use it on the repository's thread only."""

    def __init__(self, repository: Repository, namespace: str | None, sign: bool = False) -> None:
        self.repository = repository
        self.path, self.own_folder = repository.path, repository.own_folder
        self.objects, self.settings = repository.objects, repository.settings
        self.writing = repository.writing
        self.ref_names = RefNames(namespace)
        self.reader = shared_reader(repository)
        self.writer = CommitWriter(repository, sign)
        self.erasure_log = ErasureLog(repository)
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
        if names.is_beside_code and not (
            names.namespace or self.repository.refs.has_any(names.heads)
        ):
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

    def holds_other_work(self) -> bool:
        refs = self.repository.refs
        if head := refs.resolve("HEAD"):
            return not self.reader.is_conversation(head)
        worktree = self.repository.own_worktree()
        if worktree and location.other_files(worktree.root):
            return True
        # Opening a store must not read the branches of all its conversations.
        names = {*refs.children(HEADS), *refs.some_names(HEADS, _BRANCHES_SAMPLED)}
        tips = filter(None, (refs.resolve(HEADS + name) for name in names))
        return not all(map(self.reader.is_conversation, tips))

    def within(self, namespace: str | None) -> "GitHistory":
        """Return this history as seen from another namespace."""
        other = copy(self)
        other.ref_names = self.ref_names.within(namespace)
        return other

    def on(self, repository: Repository, sign: bool) -> "GitHistory":
        """Return this history on another lane of its repository."""
        other = GitHistory(repository, None, sign)
        other.ref_names = self.ref_names
        return other

    def view(self) -> GitView:
        return GitView(
            self.repository, self.reader, self.ref_names, self.erasure_log, self.unreadable
        )

    def refs(self) -> list[str]:
        """List the branches, private refs and remote-tracking refs that may hold conversations.

        Erasure records are left out, since they belong to no conversation.
        """
        names, refs = self.ref_names, self.repository.refs
        folders = (HEADS, "refs/remotes/", PRIVATE)
        found = ["HEAD", *(folder + name for folder in folders for name in refs.names(folder))]
        return [ref for ref in found if names.contains(ref) and parse_ref(ref).kind != "erasures"]

    def tips(self, view: GitView | None = None, refs: list[str] | None = None) -> dict[str, Oid]:
        """Map each of `refs()`, or of the given refs, that is a conversation to its tip."""
        refs = self.refs() if refs is None else refs
        values = zip(refs, map((view or self.view()).value, refs), strict=True)
        return {ref: tip for ref, tip in values if isinstance(tip, bytes) and self.is_ours(tip)}

    def detach_head_if_on(self, view: GitView, deleted: Set[str], commit: Oid) -> Targets:
        """Return the update that detaches `HEAD` at `commit`, if its branch is being deleted.

        Switching branches instead would send the user's next message to the wrong conversation.
        """
        if view.value("HEAD") not in deleted:
            return {}
        logger.warning("The checked-out branch is gone, so the head is on no branch now.")
        return {"HEAD": commit}

    def update(self, rule: Callable[[View], Change]) -> Change:
        self.check_may_write()
        with self.writing():
            change, view = self.publish(partial(self._plan_change, rule))
        if (ref := self.appended_branch(change)) and change.tip:
            self.note_appended(RefUpdate(ref, view.value(ref), oid_of(change.tip)))
        return change

    def appended_branch(self, change: Change) -> str | None:
        """Return a branch's ref, if the change only appends to that branch."""
        is_plain = change.operation == "append" and not change.keep and change.head is None
        names = list(change.branches) if is_plain and self._may_write else []
        return self.ref_names.branches + names[0] if len(names) == 1 else None

    def note_appended(self, update: RefUpdate) -> None:
        if isinstance(update.old, bytes) and isinstance(update.new, bytes):
            self.reader.note_appended(update.old, update.new)

    def check_may_write(self) -> None:
        if not self._may_write:
            raise location.not_a_store_error(self.path)

    @property
    def _may_write(self) -> bool:
        return bool(self.ref_names.namespace) or not self.ref_names.is_beside_code

    def _plan_change(
        self, rule: Callable[[View], Change], view: GitView
    ) -> tuple[Targets, tuple[Change, GitView]]:
        change = rule(view).stored(self.commit)
        if not change.is_empty:
            return dict(self.ref_targets(view, change)), (change, view)
        # An empty change may be the retry of a write that failed at its last fsync.
        for ref in filter(view.value, list(view.values)):
            self.repository.refs.sync(ref)
        return {}, (change, view)

    def publish(self, plan: Callable[[GitView], tuple[Targets, T]]) -> T:
        """Set the refs that `plan` returns, replanning if Git moves one. Call while writing."""
        for _ in range(_ATTEMPTS):
            view = self.view()
            targets, outcome = plan(view)
            with suppress(RefMoved):
                self.move_refs(view, targets)
                return outcome
        raise SessionError("busy", "Git keeps moving this branch. Try again when it has finished.")

    def move_refs(self, view: GitView, targets: Targets) -> None:
        """Set refs, or raise `RefMoved` if one is not as `view` read it. Call while writing."""
        if root.COMMIT in targets.values():
            self.writer.add_root()
        if updates := [RefUpdate(ref, view.value(ref), new) for ref, new in targets.items()]:
            self.repository.publish([each for each in updates if each.old != each.new])

    def has_running_turn(self, branch: str) -> bool:
        with self.claimed(branch) as is_free:
            return not is_free

    def claim(self, branch: str) -> Callable[[], None] | None:
        return disk.claim(self.own_folder / "turn", HEADS + self.ref_names.folder + branch)

    @contextmanager
    def claimed(self, branch: str) -> Iterator[bool]:
        """Reserve a branch against turns for the block. Yield false if one is running there."""
        release = self.claim(branch)
        try:
            yield release is not None
        finally:
            if release:
                release()

    def names_under(self, prefix: str) -> list[str]:
        """List the refs under `prefix`, with the prefix removed."""
        return self.repository.refs.names(prefix)

    def tips_under(self, prefix: str) -> dict[str, Oid]:
        """Map each ref under `prefix`, with the prefix removed, to its commit."""
        refs = self.repository.refs
        return {name: tip for name in refs.names(prefix) if (tip := refs.resolve(prefix + name))}

    def is_ours(self, commit: Oid) -> bool:
        """Whether a commit is a conversation, in this format version or a newer one."""
        objects = self.objects
        return self.reader.has_loaded(commit) or root.VERSION_FILE in objects.tree(
            objects.commit(commit).tree
        )

    def has_commit(self, commit: Oid) -> bool:
        return bool(self.objects.on_disk([commit]))

    def set_refs(self, targets: Targets) -> None:
        """Set unrelated refs, whatever their values are now, letting other writers in between."""
        view = self.view()
        due = {ref: value for ref, value in targets.items() if view.value(ref) != value}
        new = {r: v for r, v in due.items() if isinstance(v, bytes) and not view.value(r)}
        if len(new) > _MANY_REFS:
            with self.writing():
                self.repository.refs.update_packed(new)
            due = {ref: value for ref, value in due.items() if ref not in new}
        rest = iter(due.items())
        while some := dict(islice(rest, _REFS_PER_LOCK)):
            with self.writing():
                self.publish(lambda _: (some, None))

    def create_refs(self, targets: Targets) -> bool:
        """Write the added objects and create many refs in one step. False if one exists."""
        with self.writing():
            taken = self.repository.checked_out()
            if any(ref in taken or self.repository.refs.read(ref) for ref in targets):
                return False
            if len(targets) > _MANY_REFS:
                self.repository.publish_packed(
                    {r: v for r, v in targets.items() if isinstance(v, bytes)}
                )
            else:
                self.move_refs(self.view(), targets)
        return True

    def commit(self, parent: Node, node: Node) -> Node:
        """Write a node's records as a commit on `parent`, and return the stored node."""
        near = (
            record for each in islice(parent.ancestry(), _CALL_LOOKBACK) for record in each.records
        )
        earlier = (record.value for record in near if record.type == "input")
        commit = oid_of(parent)
        removed = self.reader.removed_paths(commit)
        written = self.writer.add(commit, node.records, earlier, removed)
        return self.reader.remember_written(
            written, commit, [each._replace(author=None) for each in node.records]
        )

    def check_branch_is_free(self, name: str) -> None:
        """Raise `exists` if a new branch would clash with one in any namespace."""
        branch = self.ref_names.folder + name
        check_free(branch, [*self.repository.refs.clashing_names(self.ref_names.heads, branch)])

    def ref_targets(self, view: GitView, change: Change) -> Iterator[tuple[str, Value | None]]:
        """Yield a change's ref updates, ordered so that stopping partway loses nothing."""
        ref_names = self.ref_names
        for tip in change.keep:
            if tip is not view.root:
                yield f"{ref_names.kept}{tip.key}", oid_of(tip)

        is_rename = change.operation == "rename"
        moved, head = dict(change.branches), change.head
        if isinstance(head, str) and head not in moved:
            moved[head] = view.branch(head)  # A remote's branch becomes a local one.
        for name, new in moved.items():
            ref = ref_names.branches + name
            if view.value(ref) is None:
                self.check_branch_is_free(name)
            elif change.operation in ("fork", "clone", "rename") and new:
                raise SessionError(
                    "exists", f"{ref} exists, and is no conversation. Choose another name."
                )
            if new is None:
                yield ref_names.deleted(name), None if is_rename else view.commit(ref)
                yield ref_names.incoming(name), None
                if is_rename:
                    new_ref = ref_names.branches + next(iter(moved))
                    commit = view.commit(ref) or root.COMMIT
                    self.repository.refs.log_rename(ref, new_ref, commit, self.writer.committer)
                    if view.value("HEAD") == ref:  # Even from within a namespace.
                        yield "HEAD", new_ref
            yield ref, oid_of(new) if new else None

        if isinstance(head, Node):
            yield ref_names.head, oid_of(head)
        elif head is not None and not ref_names.namespace:
            yield ref_names.head, ref_names.branches + head

        if change.operation != "append" or (head is not None and view.head() is None):
            log = view.commit(ref_names.operations) or root.COMMIT
            yield ref_names.operations, self.writer.add(log, _control_records(change))

        if change.superseded_tip:
            yield f"{ref_names.kept}{change.superseded_tip.key}", None


def _control_records(change: Change) -> list[Record]:
    controls = [control.for_branch(name, tip) for name, tip in change.branches.items()]
    if change.head is not None:
        controls.append(control.for_head(change.head))
    controls = controls or [(control.KEEP, {})]
    return [
        Record.of(entry(type, {**data, "operation": change.operation})) for type, data in controls
    ]


def oid_of(node: Node) -> Oid:
    assert node.key, "only stored nodes are written to refs"
    return node.key.encode()
