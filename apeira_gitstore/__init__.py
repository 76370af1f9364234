"""Conversation history in a Git repository."""

from apeira_gitstore.store import GitStore, git_storage
from apeira_gitstore.sync.auto import auto_sync
from apeira_gitstore.sync.cloning import clone_store
from apeira_gitstore.sync.report import BranchReport, SyncError, SyncReport
from apeira_gitstore.watch import RefChange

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
