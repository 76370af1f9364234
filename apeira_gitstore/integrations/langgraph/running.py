"""Keeping a run that is still going from storing again the state of a thread that is gone."""

from collections import OrderedDict
from collections.abc import Iterable

from apeira import SessionError
from apeira_gitstore.integrations.langgraph.thread import Key, Thread

_REMEMBERED = 50_000

ANY: Key = "", ""
"""Stands for whichever checkpoint a thread has. Writes can arrive before their own."""


class ThreadGone(SessionError):
    pass


class Runs:
    """The checkpoints that a saver has lately given out or taken in, which runs go on from.

    Another unknown checkpoint is no fault: LangGraph stores in the background, in any order.
    """

    def __init__(self) -> None:
        self._keys: OrderedDict[tuple[str, Key], bool] = OrderedDict()  # With `goes_back`.

    def note(self, thread_id: str, key: Key, *, goes_back: bool = False) -> None:
        """Remember a checkpoint. A run that `goes_back` has asked for it by its id."""
        for each in (key, ANY):
            self.forget(thread_id, each)
            self._keys[thread_id, each] = goes_back
        while len(self._keys) > _REMEMBERED:
            self._keys.popitem(last=False)

    def forget(self, thread_id: str, key: Key) -> None:
        self._keys.pop((thread_id, key), None)

    def check_is_latest(self, thread_id: str, thread: Thread, parent: Key, id: str) -> None:
        """Raise if another run has added to the thread since this one read its last checkpoint."""
        latest = thread.checkpoint("", None)
        if parent[0] or latest is None or latest.key[1] in (parent[1], id):
            return
        if not self._keys.get((thread_id, parent)):
            raise ThreadGone(
                "conflict",
                f"Another run has gone on with the thread {thread_id!r}, so nothing more of this "
                "one is stored. Start a new one.",
            )

    def check(self, thread_id: str, thread: Thread, keys: Iterable[Key]) -> None:
        """Raise if one of these checkpoints was in the thread, and is no more."""
        for namespace, id in keys:
            is_there = id in thread.checkpoints.get(namespace, ()) if id else bool(thread.saved)
            if not is_there and (thread_id, (namespace, id)) in self._keys:
                raise ThreadGone(
                    "conflict",
                    f"The thread {thread_id!r} was purged, deleted or renamed during this run, so "
                    "nothing more of the run is stored. Start a new one.",
                )
