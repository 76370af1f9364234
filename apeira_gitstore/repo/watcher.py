"""Watching refs for changes. A repository has one watcher, however many listeners."""

import threading
from collections.abc import Callable
from pathlib import Path

Listener = Callable[[Exception | None], None]

_STEP_MS = 20
_LONGEST_BURST_MS = 100
_QUIET_MS = 200
# Poll too, since changes on a network mount, and the first in a new folder, raise no event.
_TIMEOUTS_PER_POLL = 25


class Watcher:
    """Calls listeners, on its own threads, when refs may have changed. It is thread-safe."""

    def __init__(self, git_dir: Path, common_dir: Path) -> None:
        # HEAD and packed-refs are replaced by rename, so their folders are watched.
        self._places = (
            ({git_dir, common_dir}, False),
            ({common_dir / "refs"}, True),  # Recursively.
        )
        self._listeners: set[Listener] = set()
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()
        self._changing = threading.Lock()

    def add(self, listener: Listener) -> None:
        """Add a listener. When watching starts, it is called once to cover earlier changes."""
        with self._changing:
            self._listeners.add(listener)
            if self._threads and all(thread.is_alive() for thread in self._threads):
                return
            self._end_threads()
            self._threads = [
                threading.Thread(target=self._watch, args=place, name="apeira-watch", daemon=True)
                for place in self._places
            ]
            for thread in self._threads:
                thread.start()

    def remove(self, listener: Listener) -> None:
        with self._changing:
            self._listeners.discard(listener)
            if not self._listeners:
                self._end_threads()

    def _end_threads(self) -> None:
        self._stop.set()
        while self._threads:
            self._threads.pop().join()
        self._stop.clear()

    def _watch(self, folders: set[Path], recursive: bool) -> None:
        import watchfiles  # Slow to import, and most programs never watch.

        notices = watchfiles.watch(
            *folders,
            watch_filter=None,  # The default hides `.git`.
            recursive=recursive,
            step=_STEP_MS,
            debounce=_LONGEST_BURST_MS,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
        )
        try:
            for number, changes in enumerate(notices):
                if changes or number % _TIMEOUTS_PER_POLL == 0:
                    self._notify(None)
        except (OSError, RuntimeError) as error:
            self._notify(error)

    def _notify(self, error: Exception | None) -> None:
        for listener in list(self._listeners):
            listener(error)
