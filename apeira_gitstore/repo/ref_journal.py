"""Updating several refs as one, although a process can be killed between two of them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from apeira_gitstore.repo.refs import RefMoved, Refs, RefUpdate, Value


class RefJournal:
    """Writes down a set of updates before making them, so that they can be finished after a crash.

    The journal needs no fsync, since a partial update loses nothing.
    """

    def __init__(self, refs: Refs, git_dir: Path) -> None:
        self._refs = refs
        self._plan = git_dir / "apeira-refs"

    @property
    def is_unfinished(self) -> bool:
        return self._plan.exists()

    def apply(self, updates: Sequence[RefUpdate]) -> None:
        if self._refs.can_pack(updates):
            self._refs.update_packed(updates)
            return
        if len(updates) < 2:
            self._refs.update(updates)
            return
        self._plan.write_text(json.dumps([[*map(_text, each)] for each in updates]))
        try:
            self._refs.update(updates)
        except RefMoved:  # Nothing was updated, but `finish` could take the plan as begun.
            self._plan.unlink()
            raise
        with suppress(OSError):  # The write has succeeded regardless.
            self._plan.unlink()

    def finish(self) -> None:
        """Complete an interrupted update if its first ref was set, and otherwise drop it."""
        try:
            rows = json.loads(self._plan.read_text())
        except ValueError:
            rows = []  # Killed while writing it.
        updates = [RefUpdate(name, _value(old), _value(new)) for name, old, new in rows]
        done = [self._refs.read(each.name) == each.new for each in updates]
        # Consecutive deletions are made together, in no order, so only a ref that was set shows
        # how far the update got.
        last_set = max((at for at, each in enumerate(updates) if done[at] and each.new), default=-1)
        has_begun = any(done) and (done[0] or updates[0].new is None)
        rest = []
        if has_begun:
            rest = [each for at, each in enumerate(updates) if at > last_set and not done[at]]
        if all(self._refs.read(each.name) == each.old for each in rest):
            self._refs.update(rest)
        self._plan.unlink()


def _text(value: Value | None) -> str | None:
    return value.decode() if isinstance(value, bytes) else value


def _value(text: str | None) -> Value | None:
    if text is None or text.startswith("refs/"):
        return text
    return text.encode()
