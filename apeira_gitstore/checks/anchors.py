"""Making an anchor of a store, and comparing a store with one. Blocking I/O."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from apeira import SessionError
from apeira.backend import Node, nodes_of, printable
from apeira_gitstore.format.anchor import Anchor, id_part
from apeira_gitstore.format.erasure_record import ErasureIndex, ErasureRecord
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.erasure_records import in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.reader import oid_of


class Difference(NamedTuple):
    kind: Literal["edited", "removed"]
    message: str
    entry_id: str | None = None


def make_anchor(history: GitHistory) -> str:
    """Return the text of an anchor of every entry on every branch."""
    history.check_is_a_store()
    anchor = Anchor(is_signed=history.writer.signs)
    known = history.erasures.known()
    index = ErasureIndex(in_force(known))
    with_old_copies: set[str] = set()  # Erasures that may yet change an anchored entry.
    for conversation in history.conversation().with_nested():
        history.reader.refresh()
        tips = conversation.branches().values()
        records = [record for node in nodes_of(tips) for record in node.records]
        anchor.add(records)
        for record in records:
            if index.naming(record.id):
                erasures = index.of_old_copy(record.id, record.data + record.meta)
                with_old_copies.update(each.id for each in erasures)
        anchor.is_signed |= any(history.objects.commit_text(oid_of(tip)).is_signed for tip in tips)
    anchor.spent = sorted(known.keys() - with_old_copies)
    return anchor.to_text()


class Comparison:
    """The anchored entries that no branch of the whole store has unchanged.

    `added` are the ids of the entries that the anchor does not have, and `inserted` those of them
    that come before one that it has.
    """

    def __init__(self, history: GitHistory, anchor: Anchor) -> None:
        self._anchor = anchor
        self._missing = {entry for each in anchor.conversations for entry in each}
        self._found: dict[str, tuple[str, str]] = {}  # Each id, with its conversation's name.
        self.added: set[str] = set()
        self.inserted: set[str] = set()
        self._anchored_ids = set(map(id_part, self._missing))
        for conversation in history.within(None).conversation().with_nested():
            history.reader.refresh()
            self._compare(conversation)

    def _compare(self, conversation: Conversation) -> None:
        before_anchored: set[Node | None] = set()
        for node in reversed(_readable_nodes(conversation)):  # Children first.
            for record in node.records:
                entry = self._anchor.digest(record)
                self._missing.discard(entry)
                self._found.setdefault(id_part(entry), (record.id, conversation.namespace))
                if id_part(entry) in self._anchored_ids:
                    before_anchored.add(node.parent)
                elif not record.is_event:
                    self.added.add(record.id)
                    if node in before_anchored:
                        self.inserted.add(record.id)
            if node in before_anchored:
                before_anchored.add(node.parent)

    def differences(self, erasures: Iterable[ErasureRecord]) -> Iterator[Difference]:
        """Describe what these erasures do not explain."""
        erased = self._ids_of(each for each in erasures if each.id not in self._anchor.spent)
        reported: set[str] = set()
        for entries in self._anchor.conversations:
            ids = {id_part(each) for each in self._missing.intersection(entries)} - erased
            for id in sorted((ids & self._found.keys()) - reported):
                entry_id, namespace = self._found[id]
                yield Difference("edited", f"It has changed, in {_shown(namespace)}.", entry_id)
            if gone := ids - self._found.keys():
                yield Difference("removed", self._loss(entries, len(gone)))
            reported |= ids

    def _loss(self, entries: list[str], gone: int) -> str:
        places = (self._found.get(id_part(each)) for each in entries)
        if place := next(filter(None, places), None):
            _, namespace = place
            return (
                f"{_shown(namespace)} has lost {gone:,} of its {len(entries):,} anchored entries."
            )
        return f"A whole conversation is on no branch. Its anchored entries number {gone:,}."

    def _ids_of(self, erasures: Iterable[ErasureRecord]) -> set[str]:
        return {self._anchor.id_digest(id) for each in erasures for id in each.entries}


def _readable_nodes(conversation: Conversation) -> list[Node]:
    """List the nodes on a conversation's branches. `verify` reports one that is damaged."""
    tips = []
    for name in conversation.listed_names - {"HEAD"}:
        with suppress(SessionError):
            tip = conversation.tip(name) if conversation.has_branch(name) else None
            if tip:
                tips.append(conversation.reader.load(tip))
    return nodes_of(tips)


def _shown(namespace: str) -> str:
    return printable(namespace) or "the store's own conversation"
