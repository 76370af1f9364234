"""The refs of a store or namespace, as the `View` that session operations read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from apeira import SessionError
from apeira.backend import Group, Node, Position, Record, control, is_valid_name
from apeira_gitstore.history.authors import with_authors
from apeira_gitstore.history.erasure_log import ErasureLog
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import RefNames, name_for_detached, tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS, Value
from apeira_gitstore.repo.repository import Repository

_REPEATS_THE_PAST = ("state", "event", "compact")  # Entry types that can quote earlier text.


class GitView:
    """A snapshot that reads each ref once, so that a write can check that none has moved.

    Given `unreadable`, it records unreadable branches there and skips them instead of raising.
    """

    def __init__(
        self,
        repository: Repository,
        reader: Reader,
        ref_names: RefNames,
        erasure_log: ErasureLog,
        unreadable: dict[str, SessionError] | None,
    ) -> None:
        self.ref_names = ref_names
        self.root = reader.root
        self._refs = repository.refs
        self._objects = repository.objects
        self._erasure_log = erasure_log
        self._reader = reader
        self._unreadable = unreadable
        self.values: dict[str, Value | None] = {}

    def value(self, ref: str) -> Value | None:
        if ref not in self.values:
            self.values[ref] = self._refs.read(ref)
        return self.values[ref]

    def commit(self, ref: str) -> Oid | None:
        return self._refs.resolve(self.value(ref))

    def head(self) -> Position | None:
        if self.ref_names.is_beside_code and not self.ref_names.namespace:
            return None
        if (name := self.head_name()) is not None:
            return name if self._tip(name) else None
        value = self.value(self.ref_names.head)
        return self._load("HEAD", value) if isinstance(value, bytes) else None

    def head_name(self) -> str | None:
        if self.ref_names.namespace:
            checkout = self.operations().last(control.CHECKOUT)
            name = checkout.value["target"].get("name") if checkout else None
        else:
            value = self.value(self.ref_names.head)
            name = value.removeprefix(HEADS) if isinstance(value, str) else None
        return None if name is None else self._current_name(name)

    def names(self) -> list[str]:
        prefix = self.ref_names.branches
        tips = {name: self.commit(prefix + name) for name in self._refs.names(prefix)}
        found = []
        for name, tip in tips.items():
            with self._skipping_unreadable(name):
                found += [name] if tip and self._reader.is_conversation(tip) else []
        return found

    def own_names(self) -> list[str]:
        folders = [self.ref_names.branches, *map(self.ref_names.tracking, self._refs.remotes())]
        names = {name for folder in folders for name in self._refs.children(folder)}
        return sorted(filter(self._tip, names - {"HEAD"}))

    def branch(self, name: str) -> Node | None:
        return self._load(name, self._tip(name))

    def tip_key(self, name: str) -> str | None:
        tip = self.commit(self.ref_names.branches + name)
        return tip.decode() if tip else None

    def latest_first(self, name: str) -> Iterator[Record]:
        return self._reader.latest_first(str(self.tip_key(name)).encode())

    def follow_renames(self, position: Position, last_key: str | None = None) -> Position:
        if isinstance(position, str):
            return self._current_name(position, last_key)
        name = name_for_detached(position)
        commit = self._erasure_log.rewritten_commit(str(position.key).encode())
        is_named = self.commit(self.ref_names.branches + name) == commit
        return name if is_named else self._reader.load(commit)

    def with_authors(self, tip: Node, nodes: Sequence[Node]) -> list[Group]:
        return with_authors(self._objects, self._reader.ancestry, tip, nodes)

    def prepare_for_storage(self, record: Record) -> Record:
        """Remove text that was redacted in this clone, which a running agent may still hold.

        The data of a new message is stored unchanged; a push holds it back instead.
        """
        redacted = self._erasure_log.without_redacted_text(record)
        if redacted is record or record.type in _REPEATS_THE_PAST:
            return redacted
        return record._replace(meta=redacted.meta)

    def kept(self) -> Iterator[Node]:
        return self._tips_under(self.ref_names.kept)

    def operations(self) -> Node:
        tip = self.commit(self.ref_names.operations)
        return self._reader.load(tip) if tip else self.root

    def operations_elsewhere(self) -> Iterator[Node]:
        """Yield the operation logs that other clones have shared."""
        return self._tips_under(self.ref_names.shared_logs)

    def revisions(self, text: str) -> list[Node]:
        named = []
        if is_valid_name(text):
            refs = (f"refs/tags/{text}", f"refs/remotes/{text}")
            named = [oid for oid in map(self.commit, refs) if oid][:1]
        if not named and re.fullmatch("[0-9a-f]{4,40}", text):
            named = self._objects.starting_with(text)
        commits = filter(None, map(self._objects.peel, named))
        return [self._reader.load(each) for each in commits if self._reader.is_conversation(each)]

    def may_hold(self, origin: str) -> bool:
        return origin in self._reader.seen_ids

    def _tips_under(self, prefix: str) -> Iterator[Node]:
        for name in self._refs.names(prefix):
            if tip := self._load(prefix + name, self.commit(prefix + name)):
                yield tip

    def _load(self, name: str, commit: Oid | None) -> Node | None:
        with self._skipping_unreadable(name):
            return self._reader.load(commit) if commit else None
        return None

    @contextmanager
    def _skipping_unreadable(self, name: str) -> Iterator[None]:
        try:
            yield
        except SessionError as error:
            if self._unreadable is None:
                raise
            self._unreadable[self.ref_names.folder + name] = error

    def _current_name(self, name: str, last_key: str | None = None) -> str:
        """Follow a branch through renames, unless the name still means the same branch."""
        prefix, tip = self.ref_names.branches, self.commit(self.ref_names.branches + name)
        if tip and last_key in (None, tip.decode()):
            return name
        last = self._erasure_log.rewritten_commit(last_key.encode()) if last_key else None
        with suppress(SessionError):  # The commit that it was last seen at may be gone.
            if tip and last and self._reader.ancestry.contains(tip, last):
                return name
            if self.value(self.ref_names.deleted(name)):
                return name
            ref = self._refs.renames(self.ref_names.heads).get(prefix + name, "")
            new_tip = self.commit(ref) if ref.startswith(prefix) else None
            if new_tip and (last is None or self._reader.adds_nothing(last, to=new_tip)):
                return ref.removeprefix(prefix)
        return name

    def _tip(self, name: str) -> Oid | None:
        """Find a branch's tip. As `git switch` does, fall back to a remote-tracking branch."""
        ref = self.ref_names.branches + name
        if local := self.commit(ref):
            return local
        remotes = sorted(self._refs.remotes(), key=lambda remote: remote != "origin")
        theirs, full_name = [ref], self.ref_names.folder + name
        if self.ref_names.is_beside_code and "/" in full_name:
            theirs.append(HEADS + full_name)  # Where release 0.2 pushed it.
        tips = (self.commit(tracking_ref(each, remote)) for each in theirs for remote in remotes)
        tip = next(filter(None, tips), None)
        deleted = tip and self.commit(self.ref_names.deleted(name))
        return None if tip and deleted and self._reader.adds_nothing(tip, to=deleted) else tip
