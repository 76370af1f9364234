"""Listing the erasures that a clone knows of, with the state of each."""

from collections import defaultdict
from collections.abc import Collection, Container
from dataclasses import replace
from functools import cached_property

from apeira import SessionError
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.look import Remains, look
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.erasure_notes import Note
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import OLD_COPIES, branch_names, original_of
from apeira_gitstore.reports import Erasure, ErasureState


def list_erasures(history: GitHistory) -> list[Erasure]:
    """List all erasures, oldest first, looking afresh for what is left of each."""
    records = history.erasures.known()
    return _Listing(history, history.conversation_remotes()).of(records.values(), records)


def open_erasures(
    history: GitHistory, remote: str, news: Container[str], *, looks_at_all: bool, notes: bool
) -> list[Erasure]:
    """List the `news`, and what is unfinished here or on a remote. A finished one costs no look.

    Unless it `looks_at_all`, it leaves out those that only a look could tell about, news apart.
    With `notes`, it notes those that it finds nothing of.
    """
    listing, records, unsure = _Listing(history, [remote]), [], set()
    for id, record in history.erasures.known().items():
        note, state = listing.note(id), listing.evident_state(record)
        is_finished = state == "restored" or (
            not state and note.is_clean and remote in note.seen_on
        )
        if id in news or id in listing.hidden or (not is_finished and (state or looks_at_all)):
            records.append(record)
            unsure |= set() if state or note.is_clean else {id}
    found = listing.of(records, unsure)
    clean = {id: {"is_clean": True} for id in unsure if not listing.remains[id].leftovers}
    if notes and clean:
        history.transact(lambda transaction: history.erasures.notes.stage(transaction, clean))
    return [each for each in found if each.state != "done" or each.id in news]


def find_record(history: GitHistory, erasure_id: str) -> ErasureRecord:
    """Return the record of an erasure that was made or pulled here, or raise `not_found`."""
    if record := history.erasures.own().get(erasure_id):
        return record
    advice = (
        "Pull first" if erasure_id in history.erasures.known() else "`apeira erasures` lists them"
    )
    raise SessionError(
        "not_found", f"This clone has not pulled an erasure {erasure_id!r}. {advice}."
    )


class _Listing:
    def __init__(self, history: GitHistory, remotes: Collection[str]) -> None:
        self._history, self._remotes = history, remotes
        self._taken, self._notes = history.erasures.own(), history.erasures.notes.all()
        self.remains: dict[str, Remains] = {}
        self.hidden = defaultdict[str, list[str]](list)
        for name in history.names_under(OLD_COPIES):
            self.hidden[name.partition("/")[0]].append(original_of(OLD_COPIES + name))

    @cached_property
    def _unpushed(self) -> list[ErasureRecord]:
        return [each for each in self._taken.values() if self.evident_state(each) == "unpushed"]

    def note(self, erasure_id: str) -> Note:
        return self._notes.get(erasure_id, Note())

    def evident_state(self, record: ErasureRecord) -> ErasureState | None:
        """Return an erasure's state, if that takes no look."""
        note = self.note(record.id)
        if record.restored_by:
            return "restored"
        if record.id not in self._taken:
            return "incoming"
        if note.made_here and not (note.seen_on | note.never_sent_to).issuperset(self._remotes):
            return "unpushed"
        return "received" if record.id in self.hidden else None

    def of(self, records: Collection[ErasureRecord], to_look_for: Container[str]) -> list[Erasure]:
        states = {each.id: self.evident_state(each) for each in records}
        sought = [e for e in records if e.id in to_look_for and states[e.id] in (None, "unpushed")]
        self.remains = look(self._history, sought)
        described = (self._describe(each, states[each.id]) for each in records)
        return sorted(described, key=lambda each: each.time)

    def _describe(self, record: ErasureRecord, state: ErasureState | None) -> Erasure:
        id, made_here = record.id, self.note(record.id).made_here
        branches = sorted(branch_names(self.hidden.get(id, ())))
        about = id, record.kind, record.author, record.time, sorted(record.entries), made_here
        erasure = Erasure(*about, state or "done", branches, record.restored_by)
        if state in ("restored", "incoming", "received"):
            return erasure
        remains = self.remains.get(id, Remains())
        if remains.can_accept and not made_here:
            return replace(erasure, state="received")
        # An unpushed erasure of the same entries hides from the look what a remote really has.
        whole = self._history.within(None)
        ours = (e for e in self._unpushed if not e.entries.isdisjoint(record.entries))
        remotes = [
            e for each in (record, *ours) for e in unfinished_remotes(whole, each, self._remotes)
        ]
        if leftovers := tuple(dict.fromkeys([*remains.leftovers, *remotes])):
            return replace(erasure, state=state or "unfinished", leftovers=leftovers)
        return erasure
