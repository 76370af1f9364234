"""The turns that this process runs on a remote's branches, and the rule that keeps them whole."""

import threading
from collections.abc import Iterator, Sequence

from apeira import SessionError
from apeira.backend import Change, Node
from apeira_gitstore.format import root
from apeira_gitstore.history.view import GitView
from apeira_gitstore.replicas.running_turns import has_running_turn
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import RefUpdate

_REMEMBERED = 1000


class Claims:
    """Tracks this process's turns. While one runs, no other process may write to its branch."""

    def __init__(self) -> None:
        self._tips: dict[tuple[str, str], Oid] = {}  # Where each turn has left its branch.
        # The tips at which our latest turns stopped. One that failed to end must not block us.
        self._left_at: dict[Oid, None] = {}
        self._lock = threading.Lock()

    def is_held(self, url: str, ref: str) -> bool:
        return (url, ref) in self._tips

    def is_busy(self, url: str, view: GitView, branch: str) -> bool:
        """Whether a turn is running on a branch, here or on any other replica."""
        ref = view.ref_names.branches + branch
        return self.is_held(url, ref) or self._is_taken_elsewhere(view, branch)

    def take(self, url: str, view: GitView, branch: str) -> bool:
        ref = view.ref_names.branches + branch
        with self._lock:
            if self.is_busy(url, view, branch):
                return False
            self._tips[url, ref] = view.refs.commit(ref) or root.COMMIT
        return True

    def release(self, url: str, ref: str) -> None:
        with self._lock:
            tip = self._tips.pop((url, ref))
            self._left_at[tip] = None
            if len(self._left_at) > _REMEMBERED:
                del self._left_at[next(iter(self._left_at))]

    def check(self, url: str, view: GitView, change: Change) -> None:
        """Raise if a change would put one replica's entries among those of another's turn."""
        for branch in change.branches:
            ref = view.ref_names.branches + branch
            expected = self._tips.get((url, ref))
            if expected is None and self._is_taken_elsewhere(view, branch):
                raise SessionError("busy", f"A turn is running on {branch!r}. Wait for it to end.")
            if expected and expected != (view.refs.commit(ref) or root.COMMIT):
                raise SessionError(
                    "conflict",
                    f"Another replica has changed {branch!r} meanwhile, so nothing more was "
                    "stored. Read the conversation again.",
                )

    def follow(self, url: str, updates: Sequence[RefUpdate]) -> None:
        """Note the writes of this process that the remote has taken."""
        with self._lock:
            for ref, _, new in updates:
                if self.is_held(url, ref):
                    self._tips[url, ref] = new if isinstance(new, bytes) else root.COMMIT

    def _is_taken_elsewhere(self, view: GitView, branch: str) -> bool:
        tip = view.branch(branch)
        if tip is None or str(tip.key).encode() in self._left_at:
            return False
        return has_running_turn(tip, _other_tips(view, branch))


def _other_tips(view: GitView, branch: str) -> Iterator[Node]:
    conversation, own = view.conversation.owner_of(branch)
    yield from (tip for name, tip in conversation.branches().items() if name != own)
    yield from view.kept()
