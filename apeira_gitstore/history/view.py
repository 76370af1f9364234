"""The refs of a store or namespace, as the branch rules see them."""

import re
from collections.abc import Iterator

from apeira.session import control
from apeira.session.history import Position
from apeira.session.names import is_valid_name
from apeira.session.nodes import Node
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.history.ref_names import RefNames, name_for_detached
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS, Value
from apeira_gitstore.repo.repository import Repository


class GitView:
    """Reads each ref once, so that a write can check that what it decided on still holds."""

    def __init__(self, repository: Repository, reader: Reader, ref_names: RefNames) -> None:
        self.ref_names = ref_names
        self.root = reader.root
        self._refs = repository.refs
        self._objects = repository.objects
        self._ledger = repository.ledger
        self._reader = reader
        self.values: dict[str, Value | None] = {}

    def value(self, ref: str) -> Value | None:
        if ref not in self.values:
            self.values[ref] = self._refs.read(ref)
        return self.values[ref]

    def commit(self, ref: str) -> Oid | None:
        return self._refs.resolve(self.value(ref))

    def head(self) -> Position | None:
        if (name := self.head_name()) is not None:
            return name if self._tip(name) else None
        value = self.value(self.ref_names.head)
        return self._reader.load(value) if isinstance(value, bytes) else None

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
        return [name for name, tip in tips.items() if tip and self._reader.is_conversation(tip)]

    def branch(self, name: str) -> Node | None:
        tip = self._tip(name)
        return self._reader.load(tip) if tip else None

    def successor(self, position: Position) -> Position:
        if isinstance(position, str):
            return self._current_name(position)
        name, commit = name_for_detached(position), self._ledger.current(str(position.key).encode())
        is_named = self.commit(self.ref_names.branches + name) == commit
        return name if is_named else self._reader.load(commit)

    def kept(self) -> Iterator[Node]:
        return self._tips_under(self.ref_names.kept)

    def operations(self) -> Node:
        tip = self.commit(self.ref_names.operations)
        return self._reader.load(tip) if tip else self.root

    def operations_elsewhere(self) -> Iterator[Node]:
        """The logs that other clones have shared."""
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
            if tip := self.commit(prefix + name):
                yield self._reader.load(tip)

    def _current_name(self, name: str) -> str:
        prefix = self.ref_names.branches
        renamed = None if self.value(prefix + name) else self._refs.renamed(prefix + name)
        return renamed.removeprefix(prefix) if renamed and renamed.startswith(prefix) else name

    def _tip(self, name: str) -> Oid | None:
        """As with `git switch`, a branch that only a remote has goes by its plain name."""
        ref = self.ref_names.branches + name
        if local := self.commit(ref):
            return local
        remotes = sorted(self._refs.remotes(), key=lambda remote: remote != "origin")
        tracking = (f"refs/remotes/{remote}/{ref.removeprefix(HEADS)}" for remote in remotes)
        return next(filter(None, map(self.commit, tracking)), None)
