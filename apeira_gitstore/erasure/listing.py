"""Listing the erasures that a clone knows of, with the state of each."""

from collections import defaultdict
from collections.abc import Collection, Container
from dataclasses import replace
from functools import cached_property

from apeira import SessionError
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.remains import Remains, find_remains
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.erasure_notes import Note
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import OLD_COPIES, branch_names, original_of
from apeira_gitstore.reports import Erasure, ErasureState


def list_erasures(history: GitHistory) -> list[Erasure]:
    """List all erasures, oldest first, searching afresh for what is left of each."""
    records = history.erasures.known()
    listing = _Listing(history, history.conversation_remotes())
    return listing.describe(records.values(), to_search_for=records)


def open_erasures(
    history: GitHistory, remote: str, always: Container[str], *, search_all: bool, save_notes: bool
) -> list[Erasure]:
    """List the erasures that are unfinished here or on a remote, and those with ids in `always`.

    The state of some can be told only by searching the repository. Those are left out, unless they
    are in `always` or `search_all` is set. `save_notes` records which of them the search found
    nothing of, so that they are not searched for again.
    """
    listing = _Listing(history, [remote])
    records = []
    unsure = set()
    for id, record in history.erasures.known().items():
        note = listing.note(id)
        state = listing.evident_state(record)
        is_done = not state and note.is_clean and remote in note.seen_on
        is_finished = is_done or state == "restored"
        is_open = not is_finished and (state or search_all)
        if id in always or id in listing.hidden or is_open:
            records.append(record)
            if not state and not note.is_clean:
                unsure.add(id)
    found = listing.describe(records, to_search_for=unsure)
    clean = {id: {"is_clean": True} for id in unsure if not listing.remains[id].leftovers}
    if save_notes and clean:
        history.transact(lambda transaction: history.erasures.notes.stage(transaction, clean))
    return [each for each in found if each.state != "done" or each.id in always]


def find_record(history: GitHistory, erasure_id: str) -> ErasureRecord:
    """Return the record of an erasure that was made or pulled here, or raise `not_found`."""
    if record := history.erasures.own().get(erasure_id):
        return record
    is_fetched = erasure_id in history.erasures.known()
    advice = "Pull first" if is_fetched else "`apeira erasures` lists them"
    raise SessionError(
        "not_found", f"This clone has not pulled an erasure {erasure_id!r}. {advice}."
    )


class _Listing:
    """Describes erasures. `hidden` has, by erasure, the refs whose old copies this clone keeps."""

    def __init__(self, history: GitHistory, remotes: Collection[str]) -> None:
        self._history = history
        self._remotes = remotes
        self._applied = history.erasures.own()
        self._notes = history.erasures.notes.all()
        self.remains: dict[str, Remains] = {}
        self.hidden: defaultdict[str, list[str]] = defaultdict(list)
        for name in history.names_under(OLD_COPIES):
            erasure_id, _, _ = name.partition("/")
            self.hidden[erasure_id].append(original_of(OLD_COPIES + name))

    @cached_property
    def _unpushed(self) -> list[ErasureRecord]:
        return [each for each in self._applied.values() if self.evident_state(each) == "unpushed"]

    def note(self, erasure_id: str) -> Note:
        return self._notes.get(erasure_id, Note())

    def evident_state(self, record: ErasureRecord) -> ErasureState | None:
        """Return an erasure's state, or `None` if only a search of the repository can tell."""
        note = self.note(record.id)
        if record.restored_by:
            return "restored"
        if record.id not in self._applied:
            return "incoming"
        if note.made_here and not (note.seen_on | note.never_sent_to).issuperset(self._remotes):
            return "unpushed"
        return "received" if record.id in self.hidden else None

    def describe(
        self, records: Collection[ErasureRecord], to_search_for: Container[str]
    ) -> list[Erasure]:
        states = {each.id: self.evident_state(each) for each in records}
        sought = [
            each
            for each in records
            if each.id in to_search_for and states[each.id] in (None, "unpushed")
        ]
        self.remains = find_remains(self._history, sought)
        described = (self._describe(each, states[each.id]) for each in records)
        return sorted(described, key=lambda each: each.time)

    def _describe(self, record: ErasureRecord, state: ErasureState | None) -> Erasure:
        id = record.id
        made_here = self.note(record.id).made_here
        branches = sorted(branch_names(self.hidden.get(id, ())))
        erasure = Erasure(
            id=id,
            kind=record.kind,
            author=record.author,
            time=record.time,
            entries=sorted(record.entries),
            made_here=made_here,
            state=state or "done",
            branches=branches,
            restored_by=record.restored_by,
        )
        if state in ("restored", "incoming", "received"):
            return erasure
        remains = self.remains.get(id, Remains())
        if remains.can_accept and not made_here:
            return replace(erasure, state="received")
        # An unpushed erasure of the same entries hides from the search what a remote really has.
        whole = self._history.within(None)
        overlapping = [
            each for each in self._unpushed if not each.entries.isdisjoint(record.entries)
        ]
        leftovers = list(remains.leftovers)
        for each in (record, *overlapping):
            leftovers += unfinished_remotes(whole, each, self._remotes)
        if leftovers:
            distinct = tuple(dict.fromkeys(leftovers))
            return replace(erasure, state=state or "unfinished", leftovers=distinct)
        return erasure
