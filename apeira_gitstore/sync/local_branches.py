"""Deleting and renaming local branches during a sync. Blocking I/O."""

from collections.abc import Callable
from itertools import count

from apeira import SessionError
from apeira.backend import Change, rules
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.apply_fetched import apply_tip
from apeira_gitstore.sync.branch_status import Agreement
from apeira_gitstore.sync.remote import Remote


class LocalBranches:
    def __init__(self, history: GitHistory, remote: Remote) -> None:
        self._history, self._remote = history, remote
        self._agreement = Agreement(history, remote)

    def tip(self, name: str) -> Oid | None:
        return self._history.view().commit(self._history.ref_names.branches + name)

    def delete(self, name: str, expected: Oid | None) -> None:
        """Delete a branch and keep its entries. A head that is on it is detached at its tip."""

        history, ref = self._history, self._history.ref_names.branches + name

        def plan(view: GitView) -> Targets:
            if not expected or view.commit(ref) != expected:
                raise _busy()
            change = Change("delete", {name: None}, keep=(history.reader.load(expected),))
            return history.detach_head_if_on(view, {ref}, expected) | dict(
                history.ref_targets(view, change)
            )

        self._publish(name, plan)
        self._agreement.update({name: None})

    def rename(self, name: str, new_name: str) -> None:
        """Rename a branch, and move its agreed tip to the new name."""
        self._rename(name, new_name)
        self._agreement.update({new_name: self._agreement.get(name), name: None})

    def merge_into(self, name: str, other: str) -> None:
        """Append a branch's entries to `other`, then delete the branch."""
        apply_tip(self._history, other, tip := self.tip(name), keep_order=True)
        self.delete(name, tip)

    def move_aside(self, name: str) -> str:
        """Rename a branch to `NAME-2` or the like, to free its name. Return the new name."""
        self._rename(name, new_name := self.free_name(name))
        self._agreement.update({name: None})
        return new_name

    def free_name(self, name: str) -> str:
        view, tracking = self._history.view(), self._history.ref_names.tracking(self._remote.name)
        names = (f"{name}-{number}" for number in count(2))
        return next(each for each in names if not (self.tip(each) or view.value(tracking + each)))

    def _rename(self, name: str, new_name: str) -> None:
        def plan(view: GitView) -> Targets:
            change = rules.rename(view, view.root, name, new_name)
            return dict(self._history.ref_targets(view, change))

        self._publish(name, plan)

    def _publish(self, name: str, plan: Callable[[GitView], Targets]) -> None:
        with self._history.writing(), self._history.claimed(name) as is_free:
            if not is_free:
                raise _busy()
            self._history.publish(lambda view: (plan(view), None))


def _busy() -> SessionError:
    return SessionError("busy", "The branch is busy. Sync again afterwards.")
