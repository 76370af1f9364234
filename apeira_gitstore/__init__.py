"""Conversation history in a Git repository."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BranchReport",
    "ConversationInfo",
    "Erased",
    "Erasure",
    "GitStore",
    "RefChange",
    "SyncError",
    "SyncReport",
    "auto_sync",
    "clone_store",
    "git_storage",
]

if TYPE_CHECKING:
    from apeira_gitstore.erasure.erase import Erased
    from apeira_gitstore.erasure.listing import Erasure
    from apeira_gitstore.errors import SyncError
    from apeira_gitstore.history.conversations import ConversationInfo
    from apeira_gitstore.store.auto_sync import auto_sync
    from apeira_gitstore.store.clone import clone_store
    from apeira_gitstore.store.git_store import GitStore, git_storage
    from apeira_gitstore.store.watch import RefChange
    from apeira_gitstore.sync.report import BranchReport, SyncReport
else:
    _MODULES = (
        "store.git_store",
        "store.auto_sync",
        "store.clone",
        "store.watch",
        "sync.report",
        "erasure.listing",
        "errors",
    )

    def __getattr__(name):
        """Imports at first use, so that `apeira --help` need not wait for the library."""
        for name_of_module in _MODULES if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{name_of_module}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
