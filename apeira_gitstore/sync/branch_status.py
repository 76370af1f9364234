"""Comparing each branch with the remote's, and with the tip they last agreed on. Blocking I/O."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from apeira_gitstore.format import files
from apeira_gitstore.history.erasure_records import is_purged_branch
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.trees import changes
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.report import BranchState


class BranchTips(NamedTuple):
    """A branch's local and remote tips. `agreed` is the remote tip last pulled or pushed."""

    ours: Oid | None
    theirs: Oid | None
    agreed: Oid | None = None


class Trashed(NamedTuple):
    """The last tip of a deleted or renamed branch. `new_name` is a digest, or empty if deleted."""

    tip: Oid
    new_name: str


class Agreement:
    """Stores the tip of each branch that this clone last pulled from or pushed to one remote."""

    def __init__(self, history: GitHistory, remote: Remote) -> None:
        self.file = history.sync_state.of(remote.name, remote.url)
        self._history = history

    def get(self, branch: str) -> Oid | None:
        tip = self.file.read().get(self._history.ref_names.digest(branch))
        return self._history.erasure_log.rewritten_commit(tip.encode()) if tip else None

    def update(self, tips: Mapping[str, Oid | None]) -> None:
        digest = self._history.ref_names.digest
        self.write({digest(name): tip and tip.decode() for name, tip in tips.items()})

    def write(self, values: Mapping[str, object]) -> None:
        if any(self.file.read().get(key) != value for key, value in values.items()):
            with self._history.writing():
                self.file.update(values)


def all_tips(history: GitHistory, remote: Remote | None) -> dict[str, BranchTips]:
    """Return the tips of each conversation branch that exists here or on the remote."""
    ours = history.tips_under(history.ref_names.branches)
    theirs = history.tips_under(history.ref_names.tracking(remote.name)) if remote else {}
    theirs.pop("HEAD", None)
    agreement, found = remote and Agreement(history, remote), {}
    for name in sorted({*ours, *theirs}):
        tips = BranchTips(
            ours.get(name), theirs.get(name), agreement.get(name) if agreement else None
        )
        if tips.agreed and tips.agreed not in tips[:2] and not history.has_commit(tips.agreed):
            tips = tips._replace(agreed=None)
        if history.is_ours(tips.ours or theirs[name]):
            found[name] = tips
    return found


def note_agreements(history: GitHistory, remote: Remote) -> None:
    """Record as agreed each remote tip that the local branch contains, as after a plain pull."""
    ancestry, view, agreed = history.ancestry, history.view(), {}
    for name, (ours, theirs, known) in all_tips(history, remote).items():
        if theirs and theirs != known:
            deleted = None if ours or known else view.commit(history.ref_names.deleted(name))
            # With a tip in the remote's trash, this is a branch that someone has brought back.
            had = ours or (None if deleted and trash_of(history, remote)[name] else deleted)
            if had and history.is_ours(theirs) and ancestry.contains(had, theirs):
                agreed[name] = theirs
    Agreement(history, remote).update(agreed)


def inherit_agreements(history: GitHistory, remote: Remote) -> None:
    """Reuse tips agreed under another remote name or URL, if this remote contains them."""
    inherited, branches = {}, all_tips(history, remote).items()
    unknown = {name: tips.theirs for name, tips in branches if tips.theirs and not tips.agreed}
    known = history.sync_state.with_any_remote() if unknown else {}
    trash = trash_of(history, remote) if known else {}
    for name, theirs in unknown.items():
        tips = (str(each).encode() for each in known.get(history.ref_names.digest(name), ()))
        shared = [t for t in tips if history.has_commit(t) and history.ancestry.contains(theirs, t)]
        if shared and name not in trash:
            inherited[name] = max(shared, key=history.ancestry.depth)
    Agreement(history, remote).update(inherited)


def trash_of(history: GitHistory, remote: Remote) -> dict[str, list[Trashed]]:
    """Return the remote's trash by branch, as last fetched."""
    found = defaultdict(list)
    for ref, tip in history.tips_under(tracking_ref(history.ref_names.trash, remote.name)).items():
        name, _, last = ref.rpartition("/")
        if history.is_ours(tip):
            found[name].append(Trashed(tip, last.partition("-")[2]))
    return found


def state_of(history: GitHistory, tips: BranchTips) -> BranchState:
    ours, theirs, agreed = tips
    adds_nothing = history.reader.adds_nothing
    if theirs is None:
        return "gone" if ours and agreed and adds_nothing(ours, to=agreed) else "ahead"
    if ours is None:
        is_deleted = agreed and adds_nothing(theirs, to=agreed)
        return "deleted" if is_deleted or is_purged_branch(history, theirs) else "behind"
    only_ours, only_theirs = history.ancestry.exclusive_commits(ours, theirs)
    if only_ours:
        return "diverged" if only_theirs else "ahead"
    return "behind" if only_theirs else "in_step"


def is_rebased(history: GitHistory, tips: BranchTips) -> bool:
    """Whether the user has put the agreed entries in another order, and the remote has not."""
    ours, theirs, agreed = tips
    contains = history.ancestry.contains
    if not (ours and theirs and agreed) or contains(ours, agreed) or not contains(theirs, agreed):
        return False
    # A pull from another remote reorders too, and leaves the old tip in `replaced`.
    pulled = history.tips_under(history.ref_names.replaced).values()
    return history.reader.adds_nothing(agreed, to=ours) and not any(
        contains(tip, agreed) for tip in pulled
    )


def entries_gained(history: GitHistory, old: Oid | None, new: Oid | None) -> int:
    """Count the entries that `new` has and `old` lacks, by the names of their files."""
    objects = history.objects
    before, after = (commit and objects.commit(commit).tree for commit in (old, new))
    differing = [each for each in changes(objects, before, after) if files.position_in(each.path)]
    gained = {files.label_in(each.path) for each in differing if each.new}
    gained -= {files.label_in(each.path) for each in differing if each.old}
    return sum(not label.startswith(b"event-") for label in gained)
