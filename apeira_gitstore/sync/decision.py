"""What a sync should do with one ref: a pure function of our tip, theirs and the last synced."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from apeira_gitstore.history.conversation import Departure
from apeira_gitstore.repo.objects import Oid


class Graph(Protocol):
    """The two questions about commits that a decision needs. Their answers never change."""

    def contains(self, tip: Oid, commit: Oid) -> bool: ...

    def has_all_entries(self, tip: Oid, *, of: Oid) -> bool: ...


@dataclass(frozen=True, slots=True)
class RefState:
    """A ref's tip here and on the remote, and the remote's tip when it was last pulled or pushed.

    `departures_here` and `departures_there` are the deletions and renames that each side has on
    record for the name. `was_pulled_over` says that a pull from another remote, and not the user,
    has reordered the synced entries. `is_remnant` says that the remote's branch holds only what a
    purge made here has spared of an earlier branch of this name.
    """

    ours: Oid | None = None
    theirs: Oid | None = None
    synced_tip: Oid | None = None
    departures_here: tuple[Departure, ...] = ()
    departures_there: tuple[Departure, ...] = ()
    was_pulled_over: bool = False
    is_remnant: bool = False


class Verdict(Enum):
    """How the two sides of a ref differ. "Here" is this clone, and "there" is the remote."""

    IN_STEP = auto()
    REMOVED_HERE = auto()  # Deleted or renamed here: the remote follows.
    REMOVED_THERE = auto()  # Deleted or renamed by another clone: this one follows.
    NAME_REUSED = auto()  # The sides have different branches under the name.
    KEPT_HERE = auto()  # Deleted there, but added to here.
    KEPT_THERE = auto()  # Deleted here, but added to there.
    GONE = auto()  # Deleted there with Git, so with no record: it stays here, unpushed.
    DROPPED = auto()  # Deleted here with Git: it stays there, and is not pulled.
    AHEAD = auto()
    BEHIND = auto()
    REORDERED = auto()  # Rebased here: our order holds, and their new entries follow.
    DIVERGED = auto()  # Their entries, then ours.


class Decision(NamedTuple):
    """A verdict. `new_ref` is set for a removal that is a rename."""

    verdict: Verdict
    new_ref: str | None = None


def decide(state: RefState, graph: Graph) -> Decision:
    """Classify a ref, by the first of five cases that applies."""
    ours = state.ours
    theirs = state.theirs
    synced_tip = state.synced_tip
    # 1. The sides are the same.
    if ours == theirs:
        return Decision(Verdict.IN_STEP)

    # 2. One side has deleted or renamed the synced branch. A rename takes along what the other
    #    side has added, but a deletion holds only if that has added nothing.
    here = _departure(state.departures_here, ours, synced_tip, graph)
    there = _departure(state.departures_there, theirs, synced_tip, graph)
    if here and theirs and not there:
        if here.new_ref or graph.has_all_entries(here.tip, of=theirs):
            return Decision(Verdict.REMOVED_HERE, here.new_ref)
        return Decision(Verdict.NAME_REUSED if ours else Verdict.KEPT_THERE)
    if there and ours and not here:
        if there.new_ref or graph.has_all_entries(there.tip, of=ours):
            return Decision(Verdict.REMOVED_THERE, there.new_ref)
        return Decision(Verdict.NAME_REUSED if theirs else Verdict.KEPT_HERE)

    # 3. Only one side has the ref. If the other had all of it, that side removed it on purpose.
    #    If both have removed the synced branch, whatever has its name now is a new one.
    base = None if here and there else synced_tip
    if ours is None or theirs is None:
        tip = ours or theirs
        was_removed = base and tip and graph.has_all_entries(base, of=tip)
        if ours:
            return Decision(Verdict.GONE if was_removed else Verdict.AHEAD)
        return Decision(Verdict.DROPPED if was_removed else Verdict.BEHIND)

    # 4. One side has only added to the other.
    if graph.contains(ours, theirs):
        return Decision(Verdict.AHEAD)
    if graph.contains(theirs, ours):
        return Decision(Verdict.BEHIND)

    # 5. Each side has commits of its own.
    if (here and there) or state.is_remnant:
        return Decision(Verdict.NAME_REUSED)
    is_reordered = (
        synced_tip
        and graph.contains(theirs, synced_tip)
        and not graph.contains(ours, synced_tip)
        and not state.was_pulled_over
        and graph.has_all_entries(ours, of=synced_tip)
    )
    return Decision(Verdict.REORDERED if is_reordered else Verdict.DIVERGED)


def _departure(
    records: tuple[Departure, ...], tip: Oid | None, synced_tip: Oid | None, graph: Graph
) -> Departure | None:
    """Find the deletion or rename of the synced branch, unless `tip` still is that branch."""
    if synced_tip is None or not records or (tip and graph.contains(tip, synced_tip)):
        return None
    return next((each for each in records if graph.has_all_entries(each.tip, of=synced_tip)), None)
