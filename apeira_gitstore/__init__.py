"""Conversation history in a Git repository."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BranchReport",
    "GitStore",
    "RefChange",
    "SyncError",
    "SyncReport",
    "auto_sync",
    "clone_store",
    "git_storage",
]

if TYPE_CHECKING:
    from apeira_gitstore.store import GitStore, git_storage
    from apeira_gitstore.sync.auto import auto_sync
    from apeira_gitstore.sync.cloning import clone_store
    from apeira_gitstore.sync.report import BranchReport, SyncError, SyncReport
    from apeira_gitstore.watch import RefChange
else:
    _HOMES = ("store", "sync.auto", "sync.cloning", "sync.report", "watch")

    def __getattr__(name):
        """Imports at first use, so that `apeira --help` need not wait for the library."""
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
