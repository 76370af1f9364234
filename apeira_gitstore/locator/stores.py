"""Finding the store or code repository that contains a folder."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import PRIVATE_HEADS, tracking_ref
from apeira_gitstore.repo.location import is_repository
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.repo.repository import shared_repository

__all__ = ["advice_for", "enclosing_code", "enclosing_store", "is_repository", "name_of"]

# A quoted command that works on a store, and names none.
_COMMAND = re.compile(r"`apeira (?!-C|capture|clone|pre-push)")


class Code(NamedTuple):
    """A repository of code, which may keep conversations beside it."""

    path: Path
    has_conversations: bool


def advice_for(text: str, store: Path) -> str:
    """Make the commands that a message suggests work on this store, from any folder."""
    return _COMMAND.sub(lambda _: f"`apeira -C {shlex.quote(str(store))} ", text)


def enclosing_store(folder: Path, namespace: str | None) -> Path | None:
    """Find the store that contains a folder.

    A code repository counts only if it has conversations under the namespace's first component.
    """
    history = _enclosing(folder)
    if not history:
        return None
    repository = history.repository
    if namespace:
        top = namespace.partition("/")[0] + "/"
        folders = [HEADS + top, PRIVATE_HEADS + top]
        folders += [
            tracking_ref(each, name) for each in folders for name in repository.refs.remotes()
        ]
        for each in folders:
            if any(map(history.is_ours, history.tips_under(each).values())):
                return repository.path
    if history.is_beside_code():
        return None
    return repository.path if repository.own_folder.exists() or history.view().names() else None


def enclosing_code(folder: Path) -> Code | None:
    """Find the code repository that contains a folder, if it has conversations or a remote."""
    history = _enclosing(folder)
    if not history or not history.is_beside_code():
        return None
    has_some = history.repository.refs.has_any(PRIVATE_HEADS)
    if has_some or history.settings.remote_names():
        return Code(history.path, has_some)
    return None


def _enclosing(folder: Path) -> GitHistory | None:
    top = next(filter(is_repository, (folder, *folder.parents)), None)
    try:
        return GitHistory(shared_repository(top), None) if top else None
    except SessionError:
        return None  # Apeira cannot have written to it.
