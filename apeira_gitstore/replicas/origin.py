"""Keeping a cache's refs equal to its remote's, under the same names. Blocking I/O."""

import asyncio
import os
from binascii import unhexlify
from collections.abc import Collection, Iterator, Sequence

from apeira_gitstore.errors import SyncError
from apeira_gitstore.format import front_page
from apeira_gitstore.format.addresses import is_url, without_login
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import (
    ERASURES,
    INFO,
    NAMESPACES,
    PRIVATE,
    RefNames,
    parse_ref,
)
from apeira_gitstore.replicas.claims import Claims
from apeira_gitstore.repo.git_process import Finished, Git
from apeira_gitstore.repo.refs import HEADS, RefMoved, RefUpdate

_SHARED_KINDS = ("branch", "info", "log", "kept", "detached", "erasures", "trash", "logs")
_FRONT_PAGE = HEADS + front_page.BRANCH
_FETCH = (
    *("-c", "fetch.unpackLimit=1", "-c", "core.fsync=none"),
    *("fetch", "--progress", "--prune", "--no-tags", "--no-write-fetch-head"),
    *("--no-recurse-submodules", "--no-auto-maintenance"),
)
_PUSH = (
    *("push", "--atomic", "--porcelain", "--progress", "--no-verify", "--no-follow-tags"),
    "--no-recurse-submodules",
)
_REFS_PER_PUSH = 2000  # Bounds the length of the command line.


class Refused(SyncError):
    """The host has answered, and will not take a push."""


class Origin:
    """The remote of one cache. Call it while holding the writers' lock."""

    def __init__(self, history: GitHistory, url: str, claims: Claims) -> None:
        self.has_seen_an_erasure = False
        self._history = history
        self._repository = history.repository
        self._url = url
        self._git = Git(history.path)
        self._claims = claims
        self._erasures: list[str] | None = None
        self._has_default_branch = not is_url(url) or url.startswith("file:")

    def fetch(self, namespaces: Collection[str]) -> None:
        """Make the refs of these namespaces, and of all inside them, what the remote has."""
        patterns = {f"{ERASURES}*", f"{_FRONT_PAGE}*"}
        patterns.update(pattern for each in namespaces for pattern in _patterns(each))
        refspecs = (f"+{each}:{each}" for each in sorted(patterns))
        done = self._run(*_FETCH, "--", self._url, *refspecs)
        if not done.succeeded:
            raise SyncError("storage", f"Cannot reach {self._failure(done)}")
        refs = self._repository.refs
        packs = self._repository.objects.packs
        if fetched := packs.git_packs():
            tips = (
                tip for each in namespaces for tip in refs.tips(RefNames(each).branches).values()
            )
            packs.adopt(fetched, map(unhexlify, tips))
            self._repository.merge_packs()
        erasures = refs.names(ERASURES)
        if self._erasures is not None and self._erasures != erasures:
            self.has_seen_an_erasure = True
        self._erasures = erasures

    def publish(self, updates: Sequence[RefUpdate]) -> None:
        """Move the refs on the remote by compare-and-swap, all of them or none.

        If another replica has moved one, fetch that and raise `RefMoved`.
        """
        if any(self._repository.refs.read(each.name) != each.old for each in updates):
            raise RefMoved
        shared = [
            each
            for each in updates
            if each.name != "HEAD" and parse_ref(each.name).kind in _SHARED_KINDS
        ]
        if any(each.old is None for each in shared):
            self._add_front_page()
        shared.sort(key=lambda each: not each.name.startswith(ERASURES))  # Erasure records first.
        for start in range(0, len(shared), _REFS_PER_PUSH):
            self._push(shared[start : start + _REFS_PER_PUSH])
        self._claims.follow(self._url, updates)

    def has_running_turn(self, branch: str) -> bool:
        return self._claims.is_busy(self._url, self._history.view(), branch)

    def _push(self, updates: Sequence[RefUpdate]) -> None:
        leases = [f"--force-with-lease={name}:{_text(old)}" for name, old, _ in updates]
        refspecs = [f"{_text(new)}:{name}" for name, _, new in updates]
        done = self._run(*_PUSH, *leases, "--", self._url, *refspecs)
        if done.succeeded:
            return
        if "\n!\t" not in done.output:
            raise SyncError("storage", f"Cannot write to {self._failure(done)}")
        # Hosts word a lost race in many ways, so look at what is there.
        names = (each.name for each in updates if not each.name.startswith(ERASURES))
        self.fetch({parse_ref(name).namespace for name in names})
        if any(self._repository.refs.read(each.name) != each.old for each in updates):
            raise RefMoved
        rows = (line.split("\t") for line in done.output.split("\n") if line.startswith("!\t"))
        reasons = ", ".join(sorted({row[-1] for row in rows}))
        raise Refused("storage", f"A write was refused, {reasons}, by {self._failure(done)}")

    def _add_front_page(self) -> None:
        """Give an empty remote a README: a host never deletes the first branch that it gets."""
        if self._has_default_branch or self._repository.refs.read(_FRONT_PAGE):
            return
        listed = self._run("ls-remote", "--", self._url, "HEAD")
        if not listed.succeeded:
            raise SyncError("storage", f"Cannot reach {self._failure(listed)}")
        if not listed.output.strip():
            stream = front_page.fast_import_stream(_FRONT_PAGE)
            self._git.check("fast-import", "--quiet", input=stream)
            self._run(*_PUSH, "--", self._url, _FRONT_PAGE)  # Another replica may be quicker.
        self._has_default_branch = True

    def _run(self, *command: str) -> Finished:
        return asyncio.run(self._git.run(*command))

    def _failure(self, done: Finished) -> str:
        return without_login(f"{self._url}: {done.reason}.")


def _patterns(namespace: str) -> Iterator[str]:
    """Yield patterns for a namespace's refs. Git would fail on a plain name that is absent."""
    names = RefNames(namespace or None)
    yield from (f"{names.branches}*", f"{INFO}{names.folder}*", f"{NAMESPACES}{names.nested_stem}*")
    yield f"{names.trash}*"  # The branches that ordinary clones have deleted.
    if namespace:
        yield f"{names.private}*"
    else:  # An erasure must also see the tags.
        yield from (f"{PRIVATE}log*", f"{names.kept}*", "refs/tags/*")


def _text(value: bytes | str | None) -> str:
    return os.fsdecode(value or "")
