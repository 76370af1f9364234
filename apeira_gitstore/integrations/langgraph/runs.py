"""Stop a run whose thread has been purged or changed under it from storing its state again."""

from collections import OrderedDict
from collections.abc import Iterable

from apeira import SessionError
from apeira_gitstore.integrations.langgraph.thread import Key, Thread

_REMEMBERED = 50_000

ANY: Key = "", ""
"""Stands for whichever checkpoint a thread has. Writes can arrive before their own."""


class ThreadGone(SessionError):
    """The thread that a run has read is no longer there, or no longer as it was."""


class Runs:
    """The checkpoints that a saver has recently loaded or stored, from which runs may continue.

    Only such a checkpoint is an error if it is missing. Any other may be still on its way, since
    LangGraph stores in the background and in any order.
    """

    def __init__(self) -> None:
        # By thread id and key, oldest first. Each value is the `is_time_travel` of `note`.
        self._keys: OrderedDict[tuple[str, Key], bool] = OrderedDict()

    def note(self, thread_id: str, key: Key, *, is_time_travel: bool = False) -> None:
        """Remember a checkpoint. `is_time_travel` says that a run has asked for it by its id."""
        for each in (key, ANY):
            self.forget(thread_id, each)
            self._keys[thread_id, each] = is_time_travel
        while len(self._keys) > _REMEMBERED:
            self._keys.popitem(last=False)

    def forget(self, thread_id: str, key: Key) -> None:
        self._keys.pop((thread_id, key), None)

    def check_is_latest(self, thread_id: str, thread: Thread, parent: Key, id: str) -> None:
        """Raise if another run has added to the thread since this one read its last checkpoint."""
        namespace, parent_id = parent
        latest = thread.checkpoint("", None)
        if namespace or latest is None or latest.id in (parent_id, id):
            return
        is_time_travel = self._keys.get((thread_id, parent))
        if not is_time_travel:
            raise ThreadGone(
                "conflict",
                f"Another run has gone on with the thread {thread_id!r}, so nothing more of this "
                "one is stored. Start a new one.",
            )

    def check(self, thread_id: str, thread: Thread, keys: Iterable[Key]) -> None:
        """Raise if one of these checkpoints was in the thread, and no longer is."""
        for namespace, id in keys:
            is_there = id in thread.checkpoints.get(namespace, ()) if id else bool(thread.saved)
            if not is_there and (thread_id, (namespace, id)) in self._keys:
                raise ThreadGone(
                    "conflict",
                    f"The thread {thread_id!r} was purged, deleted or renamed during this run, so "
                    "nothing more of the run is stored. Start a new one.",
                )
