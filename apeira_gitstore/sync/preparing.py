"""Syncing deletions, renames and name clashes, before any entries are combined. Blocking I/O."""

from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.sync.apply_fetched import receive
from apeira_gitstore.sync.branch_status import Agreement, all_tips
from apeira_gitstore.sync.deletions import Deletions, Removal
from apeira_gitstore.sync.diverged_imports import split_off_our_import
from apeira_gitstore.sync.local_branches import LocalBranches
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.report import Tallies
from apeira_gitstore.sync.sending import BranchPush


def prepare_branches(
    history: GitHistory, remote: Remote, tallies: Tallies
) -> dict[str, BranchPush]:
    """Follow the deletions and renames of other clones, and return the updates that send ours.

    Where two different branches have the same name, the local one is renamed.
    """
    return _Preparation(history, remote, tallies).run()


class _Preparation:
    def __init__(self, history: GitHistory, remote: Remote, tallies: Tallies) -> None:
        self._history, self._remote, self._tallies = history, remote, tallies
        self._branches = all_tips(history, remote)
        self._deletions = Deletions(history, remote, self._branches)
        self._local = LocalBranches(history, remote)
        self._made_here: dict[str, Removal] = {}
        self._made_elsewhere: dict[str, Removal] = {}
        self._moved_aside: dict[str, str] = {}

    def run(self) -> dict[str, BranchPush]:
        for name, tips in self._branches.items():
            if tips.ours != tips.theirs:
                with self._tallies[name].catching():
                    self._classify(name)
        self._follow_others()
        for name, removal in self._made_here.items():
            with self._tallies[name].catching():
                if removal.new_name:
                    self._made_here[name] = Removal(self._finish_rename(name, removal.new_name))
                self._note(name, self._made_here[name])
        return {
            name: BranchPush(self._local.tip(name), self._branches[name].theirs, removal)
            for name, removal in self._made_here.items()
            if not self._tallies[name].error
        }

    def _classify(self, name: str) -> None:
        (ours, theirs, _), tally = self._branches[name], self._tallies[name]
        here = self._deletions.made_here(name)
        removal = here or self._deletions.made_elsewhere(name)
        if removal and removal.can_apply:
            (self._made_here if here else self._made_elsewhere)[name] = removal
        elif removal and ours and theirs:  # One side added to it, and the other reused the name.
            self._move_aside(name)
        elif removal:
            tally.change = "kept"
        elif ours and theirs and (side := split_off_our_import(self._history, name, ours, theirs)):
            tally.pulled, tally.change, tally.new_name = True, "split", side

    def _follow_others(self) -> None:
        """Delete and rename in an order that frees each name before it is used."""
        removals = self._made_elsewhere
        waiting = {name: name for name in removals}  # From its name now to its name before.
        while waiting:
            ready = (now for now, name in waiting.items() if removals[name].new_name not in waiting)
            name = waiting.pop(now := next(ready, next(iter(waiting))))
            with self._tallies[name].catching():
                if removals[name].new_name in waiting:  # Names were swapped, so one makes way.
                    self._local.rename(now, interim := self._local.free_name(now))
                    waiting[interim] = name
                else:
                    self._follow(name, now)

    def _follow(self, name: str, name_now: str) -> None:
        """Repeat another clone's deletion or rename on our branch, now called `name_now`."""
        (ours, _, agreed), removal = self._branches[name], self._made_elsewhere[name]
        other = self._local.tip(removal.new_name) if removal.new_name else None
        if removal.new_name is None:
            self._local.delete(name_now, ours)
        elif other and agreed and self._history.reader.adds_nothing(agreed, to=other):
            self._local.merge_into(name_now, removal.new_name)
        else:
            if other:
                self._move_aside(removal.new_name)
            self._local.rename(name_now, removal.new_name)
        self._note(name, removal)
        self._tallies[name].pulled = True

    def _finish_rename(self, name: str, new_name: str) -> str:
        """Pull what others added under the old name. Return the branch's final name."""
        is_freed = new_name in self._made_here
        if new_name in self._moved_aside:
            new_name = self._moved_aside[new_name]
        elif not is_freed and self._deletions.is_name_taken_on_remote(name, new_name):
            new_name = self._move_aside(new_name)
        theirs = self._branches[name].theirs
        receive(self._history, new_name, theirs, self._tallies[new_name], keep_order=True)
        Agreement(self._history, self._remote).update({name: theirs})
        return new_name

    def _move_aside(self, name: str) -> str:
        tally = self._tallies[name]
        new_name = self._moved_aside[name] = self._local.move_aside(name)
        tally.change, tally.new_name = "displaced", new_name
        return new_name

    def _note(self, name: str, removal: Removal) -> None:
        tally = self._tallies[name]
        tally.change = "renamed" if removal.new_name else "deleted"
        tally.new_name = removal.new_name
