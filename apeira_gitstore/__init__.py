"""Conversation history in a Git repository."""

from apeira_gitstore.store import GitStore, git_storage

__all__ = ["GitStore", "git_storage"]
