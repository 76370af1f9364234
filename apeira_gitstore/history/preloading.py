"""Reading many new conversations into the disk cache, on all cores."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from apeira import SessionError
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.parallel import in_batches, map_over
from apeira_gitstore.repo.objects import Oid

_MANY = 16


def preload(history: GitHistory, tips: Collection[Oid]) -> None:
    """Make it quick to load these tips later, if they are many."""
    if len(tips) > _MANY:
        uncached = [each for each in tips if not history.reader.has_cached(each)]
        for _ in map_over(history, _load, in_batches(uncached, 100)):
            history.reader.refresh()


def _load(history: GitHistory, tips: Sequence[Oid]) -> None:
    for tip in tips:
        with suppress(SessionError):  # Whoever needs it will say why it cannot be read.
            history.reader.checkpoint(history.reader.load(tip))
