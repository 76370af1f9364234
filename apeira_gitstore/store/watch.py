"""Turning file system notifications into changes of branches and the head."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from apeira import SessionError
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.watcher import Watcher


@dataclass(frozen=True, slots=True)
class RefChange:
    """A move of a branch or the head, as `GitStore.watch` yields it.

    `old` and `new` are commits, and `None` where there was or is no such branch.
    For the head, `ref` is the branch that it is on now, and `None` when it is detached.
    """

    type: Literal["branch", "head"]
    ref: str | None
    old: str | None
    new: str | None


class Snapshot(NamedTuple):
    """The branches' tips and the head at one moment."""

    branches: dict[str, str]
    head_ref: str | None
    head_commit: str | None

    @classmethod
    def of(cls, history: GitHistory) -> "Snapshot":
        tips = history.tips_under(history.ref_names.branches)
        branches = {name: tip.decode() for name, tip in tips.items() if history.is_ours(tip)}
        conversation = history.conversation()
        name = conversation.checked_out()
        if name is not None:
            return cls(branches, name if name in branches else None, branches.get(name))
        commit = conversation.refs.commit(history.ref_names.head)
        return cls(branches, None, commit.decode() if commit else None)

    def changes_since(self, old: "Snapshot") -> Iterator[RefChange]:
        differing = old.branches.items() ^ self.branches.items()
        for name in sorted({name for name, _ in differing}):
            yield RefChange("branch", name, old.branches.get(name), self.branches.get(name))
        if (self.head_ref or self.head_commit) != (old.head_ref or old.head_commit):
            yield RefChange("head", self.head_ref, old.head_commit, self.head_commit)


async def wakeups(watcher: Watcher) -> AsyncGenerator[None, None]:
    """Yield at once, then after each notification. Those during the caller's work count as one."""
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    failures: list[Exception] = []

    def listener(error: Exception | None) -> None:
        if error is not None:
            failures.append(error)
        with suppress(RuntimeError):  # The loop was closed without closing this generator.
            loop.call_soon_threadsafe(woken.set)

    watcher.add(listener)
    try:
        while not failures:
            woken.clear()
            yield
            await woken.wait()
    finally:
        await asyncio.to_thread(watcher.remove, listener)
    raise SessionError("storage", f"Cannot watch the repository: {failures[0]}") from failures[0]
