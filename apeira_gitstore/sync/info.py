"""Syncing each conversation's title and metadata. Blocking I/O.

They are a history of changes to keys, combined as a branch is: the remote's, then ours. So where
two machines changed one key, the one that syncs later wins.
"""

from functools import partial

from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import INFO, parse_ref, tracking_ref
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.branch_status import BranchTips, state_of
from apeira_gitstore.sync.replay import rebase_onto
from apeira_gitstore.sync.report import Tallies


def differing_info(history: GitHistory, remote: str) -> dict[str, BranchTips]:
    """Return the tips of each info ref that differs from the remote's, if it has a conversation."""
    folder = INFO + history.ref_names.folder
    ours, theirs = history.tips_under(folder), history.tips_under(tracking_ref(folder, remote))
    found = {}
    for name in sorted({name for name, _ in ours.items() ^ theirs.items()}):
        ref, tips = folder + name, BranchTips(ours.get(name), theirs.get(name))
        exists = _has_branches(history, ref, None) or _has_branches(history, ref, remote)
        if exists and ref.endswith("/HEAD") and all(map(history.is_ours, filter(None, tips))):
            found[ref] = tips
    return found


def take_info(history: GitHistory, remote: str, tallies: Tallies, *, pull: bool) -> None:
    """Put the remote's changes before ours. Without `pull`, only where ours could not be pushed."""
    for ref, tips in differing_info(history, remote).items():
        with tallies[ref].catching():
            is_wanted = {"diverged": True, "behind": pull}.get(state_of(history, tips))
            if tips.theirs and is_wanted and _has_branches(history, ref, None):
                with history.writing():
                    history.publish(partial(_combined, history, ref, tips.theirs))
                tallies[ref].pulled = True


def unsent_info(history: GitHistory, remote: str) -> dict[str, BranchTips]:
    """Return the info refs to push: those that are ahead, once their conversation is there."""
    return {
        ref: tips
        for ref, tips in differing_info(history, remote).items()
        if state_of(history, tips) == "ahead" and _has_branches(history, ref, remote)
    }


def _combined(history: GitHistory, ref: str, theirs: Oid, view: GitView) -> tuple[Targets, None]:
    history.reader.load(theirs)  # Raises if it is unreadable.
    ours = view.commit(ref)
    return {ref: rebase_onto(history, ours, theirs) if ours else theirs}, None


def _has_branches(history: GitHistory, info_ref: str, remote: str | None) -> bool:
    names = history.ref_names.within(parse_ref(info_ref).name or None)
    return bool(
        history.repository.refs.children(names.tracking(remote) if remote else names.branches)
    )
