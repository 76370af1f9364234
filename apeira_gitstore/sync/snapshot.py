"""Reading both sides of a sync, once, into the states that its plan is made from. Blocking I/O."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cached_property

from apeira_gitstore.history.conversation import Departure
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import INFO, in_namespace, parse_ref, tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.decision import RefState, Verdict, decide
from apeira_gitstore.sync.last_synced import LastSyncedTips
from apeira_gitstore.sync.plan import Differences
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.renamed_conversations import renamed_conversations
from apeira_gitstore.sync.trash import OUT_OF_SCOPE, Trash


class Snapshot:
    """The tips of the branches and infos in a namespace, here and on a remote as last fetched.

    Both sides are keyed by the refs' local names. History is read only for refs that differ.
    `remnants` are the fetched branches that a purge has taken entries out of.
    """

    def __init__(
        self, history: GitHistory, remote: Remote | None, remnants: Container[str] = ()
    ) -> None:
        self._history = history
        self._remote = remote
        self._remnants = remnants
        self._branches = history.ref_names.branches
        self._folders = (self._branches, INFO + history.ref_names.folder)
        self.last_synced = LastSyncedTips(history, remote)
        self.ours = self._read({each: each for each in self._folders})
        self.read_theirs()

    def read_theirs(self) -> None:
        """Read the remote-tracking refs, as after a fetch that has changed them."""
        folders = {}
        if self._remote:
            folders = {each: tracking_ref(each, self._remote.name) for each in self._folders}
        self.theirs = self._read(folders)
        self.theirs.pop(self._history.ref_names.branches + "HEAD", None)
        self._forget_states()

    def read_again(self, refs: Iterable[str]) -> None:
        """Read both sides of some refs that the sync has changed."""
        now = self._history.snapshot()
        for ref in refs:
            if not ref.startswith(self._folders):
                continue
            theirs = now.commit(tracking_ref(ref, self._remote.name)) if self._remote else None
            for side, tip in ((self.ours, now.commit(ref)), (self.theirs, theirs)):
                if tip:
                    side[ref] = tip
                else:
                    side.pop(ref, None)
        self._forget_states()

    @cached_property
    def settled(self) -> dict[str, Oid]:
        """The refs that are the same on both sides, and for a branch were at the last sync too."""
        same = {ref: tip for ref, tip in self.ours.items() if self.theirs.get(ref) == tip}
        infos = {ref: tip for ref, tip in same.items() if not ref.startswith(self._branches)}
        return self.last_synced.confirmed(same) | infos

    @cached_property
    def unsettled(self) -> dict[str, RefState]:
        """The state of each other ref that holds a conversation or an info."""
        is_ours = self._history.is_ours
        found = {}
        for ref in sorted((self.ours.keys() | self.theirs.keys()) - self.settled.keys()):
            ours, theirs = self.ours.get(ref), self.theirs.get(ref)
            if parse_ref(ref).is_branch:
                name = parse_ref(ref).name
                tip = ours or self.theirs[ref]
                if is_ours(tip) and (ours or not self._history.is_emptied(name, tip)):
                    found[ref] = self._branch_state(ref, ours, theirs)
            elif ref.endswith("/HEAD") and all(is_ours(tip) for tip in (ours, theirs) if tip):
                found[ref] = RefState(ours, theirs)
        return found

    def differences(self, shared: Mapping[str, RefState]) -> Differences:
        """Collect the states of all refs in the conversations in which something differs."""
        states = {ref: each for ref, each in self.unsettled.items() if each.ours != each.theirs}
        if not states:
            return Differences({}, shared)
        records = (
            each
            for state in states.values()
            for each in state.departures_here + state.departures_there
        )
        involved = {*states, *(each.new_ref for each in records if each.new_ref)} - {OUT_OF_SCOPE}
        folders = set(map(self._folder_of, involved))
        for ref, tip in self.settled.items():
            if self._folder_of(ref) in folders:
                states[ref] = RefState(tip, tip, tip if parse_ref(ref).is_branch else None)
        for ref, state in self.unsettled.items():
            if self._folder_of(ref) in folders:
                states[ref] = state
        here, there, clashing = renamed_conversations(self._history.reader, states, self.ours)
        states |= self._removals_under_new_names(there, states)
        return Differences(states, shared, here, there, clashing)

    def save_last_synced(self) -> None:
        """Store the last synced tips that were inferred, such as those of a plain `git pull`."""
        states = self.unsettled.items()
        self.last_synced.update({ref: each.synced_tip for ref, each in states if each.synced_tip})

    def _read(self, folders: Mapping[str, str]) -> dict[str, Oid]:
        """Read tips by their local names. `folders` maps each local prefix to the one to read."""
        refs = self._history.repository.refs
        return {
            local + name: tip
            for local, folder in folders.items()
            for name, tip in refs.tips(folder).items()
        }

    def _forget_states(self) -> None:
        for name in ("settled", "unsettled", "_trash", "_former_refs"):
            self.__dict__.pop(name, None)
        self._conversation = self._history.conversation()

    def _folder_of(self, ref: str) -> str:
        """Return the part of a branch's or an info's ref that says which conversation it is in."""
        name = ref.removeprefix(self._history.ref_names.heads).removeprefix(INFO)
        return name[: name.rfind("/") + 1]

    def _branch_state(self, ref: str, ours: Oid | None, theirs: Oid | None) -> RefState:
        history = self._history
        name = ref.removeprefix(self._branches)
        synced_tip = self._find_synced_tip(ref, ours, theirs)
        if synced_tip is None and theirs is None:
            return self._renamed_on_both_sides(ref, ours) or RefState(ours)
        if synced_tip is None or ours == theirs:
            return RefState(ours, theirs, synced_tip, is_remnant=ref in self._remnants)
        departures_here: tuple[Departure, ...] = ()
        departures_there: tuple[Departure, ...] = ()
        was_pulled_over = False
        if not (ours and history.reader.contains(ours, synced_tip)):
            departures_here = tuple(self._conversation.departures(name))
            was_pulled_over = bool(ours) and self._was_pulled_over(ref, synced_tip)
        if not (theirs and history.reader.contains(theirs, synced_tip)):
            departures_there = self._trash.departures(ref)
        return RefState(
            ours, theirs, synced_tip, departures_here, departures_there, was_pulled_over
        )

    def _renamed_on_both_sides(self, ref: str, ours: Oid | None) -> RefState | None:
        """Let a branch that was renamed here stand for its old name, if that was renamed there too.

        It then follows the rename that reached the remote first, and is not doubled.
        """
        reader = self._history.reader
        found = None
        for old_ref in self._former_refs.get(ref, ()):
            synced_tip = self.last_synced.get(old_ref)
            theirs = self.theirs.get(old_ref)
            if not (synced_tip and self._history.has_commit(synced_tip)):
                continue
            if theirs and reader.contains(theirs, synced_tip):
                return None
            left = self._trash.departures(old_ref)
            if not _is_same_branch(old_ref, ref):
                # We renamed the branch itself, so only their renames of it compete with ours.
                left = tuple(
                    each
                    for each in left
                    if each.new_ref and not _is_same_branch(old_ref, each.new_ref)
                )
            state = RefState(ours, None, synced_tip, departures_there=left)
            if left and decide(state, reader).verdict is Verdict.REMOVED_THERE:
                found = state
        return found

    def _removals_under_new_names(
        self, moved: Mapping[str, str], states: Mapping[str, RefState]
    ) -> dict[str, RefState]:
        """Carry our deletions and renames of branches over to their conversations' new names."""
        former = {new: old for old, new in moved.items()}
        found = {}
        for ref, state in states.items():
            parts = parse_ref(ref)
            if not (parts.is_branch and parts.namespace in former):
                continue
            if state.ours or state.synced_tip:
                continue
            old_ref = in_namespace(ref, former[parts.namespace])
            synced_tip = self.last_synced.get(old_ref)
            if old_ref in self.ours or not (synced_tip and self._history.has_commit(synced_tip)):
                continue
            departures = self._conversation.departures(old_ref.removeprefix(self._branches))
            left = []
            for tip, new_ref in departures:
                if new_ref is None:
                    left.append(Departure(tip, None))
                elif parse_ref(new_ref).namespace == former[parts.namespace]:
                    left.append(Departure(tip, in_namespace(new_ref, parts.namespace)))
            if left:
                found[ref] = RefState(None, state.theirs, synced_tip, departures_here=tuple(left))
                for _, new_ref in left:
                    if new_ref:
                        found[new_ref] = states.get(new_ref, RefState())
        return found

    @cached_property
    def _former_refs(self) -> dict[str, list[str]]:
        """The refs that each of our branches had before it was renamed."""
        found = defaultdict(list)
        renames = self._conversation.refs.renames(self._history.ref_names.heads)
        for old_ref, new_refs in renames.items():
            for new_ref in new_refs:
                found[new_ref].append(old_ref)
        return found

    def _find_synced_tip(self, ref: str, ours: Oid | None, theirs: Oid | None) -> Oid | None:
        """Find the last synced tip. Any remote tip that our branch contains counts."""
        history = self._history
        contains = self._history.reader.contains
        noted = self.last_synced.get(ref)
        if noted and noted not in (ours, theirs) and not history.has_commit(noted):
            noted = None
        if theirs is None or theirs == noted or not history.is_ours(theirs):
            return noted
        if ours and (ours == theirs or contains(ours, theirs)):
            return theirs
        if noted or self._trash.has(ref):  # With a tip in the trash, someone has brought it back.
            return noted
        name = ref.removeprefix(self._branches)
        deleted = None if ours else self._conversation.refs.commit(history.ref_names.deleted(name))
        if deleted and contains(deleted, theirs):
            return theirs
        # The remote may have had another name or address.
        earlier = filter(history.has_commit, self.last_synced.with_any_remote(ref))
        shared = [tip for tip in earlier if contains(theirs, tip)]
        return max(shared, key=history.ancestry.depth, default=None)

    def _was_pulled_over(self, ref: str, synced_tip: Oid) -> bool:
        """Whether a pull has rebased the last synced tip, and so left it in a `replaced` ref."""
        history = self._history
        folder = history.ref_names.within(parse_ref(ref).namespace).replaced
        folders = {folder, history.ref_names.replaced}
        tips = (tip for each in folders for tip in history.tips_under(each).values())
        return any(history.reader.contains(tip, synced_tip) for tip in tips)

    @cached_property
    def _trash(self) -> Trash:
        return Trash(self._history, self._remote, self.theirs)


def _is_same_branch(ref: str, other: str) -> bool:
    """Whether two refs differ only in their conversation."""
    return ref.rpartition("/")[2] == other.rpartition("/")[2]
