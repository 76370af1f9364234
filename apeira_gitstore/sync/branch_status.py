"""How the branches here stand to those of a remote, as it was last fetched. It blocks."""

from typing import NamedTuple

from apeira_gitstore.format import files
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.trees import changes
from apeira_gitstore.sync.report import State


class Pair(NamedTuple):
    ours: Oid | None
    theirs: Oid | None


def pairs(history: GitHistory, remote: str | None) -> dict[str, Pair]:
    """Each branch that is a conversation on either side."""
    ours = history.tips_under(history.ref_names.branches)
    theirs = history.tips_under(history.ref_names.tracking(remote)) if remote else {}
    theirs.pop("HEAD", None)
    return {
        name: Pair(ours.get(name), theirs.get(name))
        for name in sorted({*ours, *theirs})
        if history.is_ours(ours.get(name) or theirs[name])
    }


def state_of(history: GitHistory, branch: str, pair: Pair) -> State:
    ours, theirs = pair
    ancestry = history.reader.ancestry
    if theirs is None:
        return "ahead"
    if ours is None:
        deleted = history.view().commit(history.ref_names.deleted(branch))
        return "deleted" if deleted and ancestry.contains(deleted, theirs) else "behind"
    only_ours, only_theirs = ancestry.split(ours, theirs)
    if only_ours:
        return "diverged" if only_theirs else "ahead"
    return "behind" if only_theirs else "in_step"


def entries_gained(history: GitHistory, old: Oid | None, new: Oid | None) -> int:
    """Counted by the names of the files, less those that only moved."""
    objects = history.repository.objects
    before, after = (commit and objects.commit(commit).tree for commit in (old, new))
    differing = [each for each in changes(objects, before, after) if files.position_in(each.path)]
    gained = {files.label_in(each.path) for each in differing if each.new}
    gained -= {files.label_in(each.path) for each in differing if each.old}
    return sum(not label.startswith(b"event-") for label in gained)
