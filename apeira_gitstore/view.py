"""The refs of a store or namespace, as the branch rules see them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from apeira.session import control
from apeira.session.history import Position
from apeira.session.names import is_valid_name
from apeira.session.nodes import Node
from apeira_gitstore.reader import Reader
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS, Value
from apeira_gitstore.repo.repository import Repository


@dataclass(frozen=True)
class Scope:
    """Where a store's refs are."""

    namespace: str | None

    @property
    def branches(self) -> str:
        return f"{HEADS}{self.namespace}/" if self.namespace else HEADS

    @property
    def operations(self) -> str:
        return f"{self._private}log"

    @property
    def kept(self) -> str:
        return f"{self._private}kept/"

    @property
    def head(self) -> str:
        """A namespace has only a detached head here. Its log says which branch it is on.

        A symbolic ref would do, but one whose branch was deleted makes `git gc` fail.
        """
        return f"{self._private}detached" if self.namespace else "HEAD"

    @property
    def _private(self) -> str:
        if not self.namespace:
            return "refs/apeira/"
        return f"refs/apeira/ns/{self.namespace.replace('%', '%25').replace('/', '%2F')}/"


class GitView:
    """Reads each ref once, so that a write can check that what it decided on still holds."""

    def __init__(self, repository: Repository, reader: Reader, scope: Scope) -> None:
        self.scope = scope
        self.root = reader.root
        self._refs = repository.refs
        self._objects = repository.objects
        self._reader = reader
        self._values: dict[str, Value | None] = {}

    def value(self, ref: str) -> Value | None:
        if ref not in self._values:
            self._values[ref] = self._refs.read(ref)
        return self._values[ref]

    def commit(self, ref: str) -> Oid | None:
        return self._refs.resolve(self.value(ref))

    def head(self) -> Position | None:
        value = self.value(self.scope.head)
        if self.scope.namespace:
            checkout = self.operations().last(control.CHECKOUT)
            name = checkout.value["target"].get("name") if checkout else None
        else:
            name = value.removeprefix(HEADS) if isinstance(value, str) else None
        if name is not None:
            return str(name) if self._tip(name) else None
        return self._reader.load(value) if isinstance(value, bytes) else None

    def names(self) -> list[str]:
        prefix = self.scope.branches
        tips = {name: self.commit(prefix + name) for name in self._refs.names(prefix)}
        return [name for name, tip in tips.items() if tip and self._reader.is_conversation(tip)]

    def branch(self, name: str) -> Node | None:
        tip = self._tip(name)
        return self._reader.load(tip) if tip else None

    def kept(self) -> Iterator[Node]:
        for name in self._refs.names(self.scope.kept):
            if tip := self.commit(self.scope.kept + name):
                yield self._reader.load(tip)

    def operations(self) -> Node:
        tip = self.commit(self.scope.operations)
        return self._reader.load(tip) if tip else self.root

    def revisions(self, text: str) -> list[Node]:
        named = []
        if is_valid_name(text):
            refs = (f"refs/tags/{text}", f"refs/remotes/{text}")
            named = [oid for oid in map(self.commit, refs) if oid][:1]
        if not named and re.fullmatch("[0-9a-f]{4,40}", text):
            named = self._objects.starting_with(text.encode())
        commits = filter(None, map(self._objects.peel, named))
        return [self._reader.load(each) for each in commits if self._reader.is_conversation(each)]

    def may_hold(self, origin: str) -> bool:
        return origin in self._reader.seen_ids

    def _tip(self, name: str) -> Oid | None:
        """As with `git switch`, a branch that only a remote has goes by its plain name."""
        ref = self.scope.branches + name
        if local := self.commit(ref):
            return local
        remotes = sorted(self._refs.remotes(), key=lambda remote: remote != "origin")
        tracking = (f"refs/remotes/{remote}/{ref.removeprefix(HEADS)}" for remote in remotes)
        return next(filter(None, map(self.commit, tracking)), None)
