"""Conversation history in a Git repository."""

from typing import TYPE_CHECKING

from apeira.backend import late_imports

__all__ = [
    "BranchReport",
    "ConversationInfo",
    "Erased",
    "Erasure",
    "GitStore",
    "RefChange",
    "SearchHit",
    "SyncError",
    "SyncReport",
    "auto_sync",
    "clone_store",
    "git_storage",
    "recall_tools",
    "remote_storage",
]

if TYPE_CHECKING:
    from apeira_gitstore.erasure.erase import Erased
    from apeira_gitstore.errors import SyncError
    from apeira_gitstore.history.conversation import ConversationInfo
    from apeira_gitstore.recall.tools import recall_tools
    from apeira_gitstore.replicas.store import remote_storage
    from apeira_gitstore.reports import BranchReport, Erasure, SyncReport
    from apeira_gitstore.search.hits import SearchHit
    from apeira_gitstore.store.auto_sync import auto_sync
    from apeira_gitstore.store.clone import clone_store
    from apeira_gitstore.store.git_store import GitStore, git_storage
    from apeira_gitstore.store.watch import RefChange
else:
    _NAMES = {
        "erasure.erase": "Erased",
        "errors": "SyncError",
        "history.conversation": "ConversationInfo",
        "recall.tools": "recall_tools",
        "replicas.store": "remote_storage",
        "reports": "BranchReport Erasure SyncReport",
        "search.hits": "SearchHit",
        "store.auto_sync": "auto_sync",
        "store.clone": "clone_store",
        "store.git_store": "GitStore git_storage",
        "store.watch": "RefChange",
    }
    __getattr__, __dir__ = late_imports(__name__, __name__, _NAMES)
