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
    from apeira_gitstore.errors import SyncError
    from apeira_gitstore.history.conversation import ConversationInfo
    from apeira_gitstore.reports import BranchReport, Erasure, SyncReport
    from apeira_gitstore.store.auto_sync import auto_sync
    from apeira_gitstore.store.clone import clone_store
    from apeira_gitstore.store.git_store import GitStore, git_storage
    from apeira_gitstore.store.watch import RefChange
else:
    _MODULES = {
        "BranchReport": "reports",
        "ConversationInfo": "history.conversation",
        "Erased": "erasure.erase",
        "Erasure": "reports",
        "GitStore": "store.git_store",
        "RefChange": "store.watch",
        "SyncError": "errors",
        "SyncReport": "reports",
        "auto_sync": "store.auto_sync",
        "clone_store": "store.clone",
        "git_storage": "store.git_store",
    }

    def __getattr__(name):
        """Import at first use, so that `apeira --help` need not wait for the library."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
