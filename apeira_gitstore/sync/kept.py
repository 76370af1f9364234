"""Sharing `refs/apeira/`. Each ref travels under its commit's id, so none collide. It blocks."""

import re

from apeira_gitstore.history import GitHistory, Targets
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.scope import PRIVATE, Scope
from apeira_gitstore.sync.standing import tips_under

_TRAVELS = re.compile(r"(ns/[^/]+/)?(?:(kept|replaced|logs)/[0-9a-f]{40}|log)")


def refspecs(scope: Scope, remote: str) -> list[str]:
    return [f"+{scope.private}*:{scope.private_at(remote)}*", f"^{PRIVATE}remotes/*"]


def unsent(history: GitHistory, remote: str) -> dict[str, Oid]:
    return _lacking(history, history.scope.private, history.scope.private_at(remote))


def take(history: GitHistory, remote: str) -> None:
    new = _lacking(history, history.scope.private_at(remote), history.scope.private)
    targets: Targets = {ref: tip for ref, tip in new.items() if history.reader.is_conversation(tip)}
    with history.repository.writing():
        history.publish(lambda _: (targets, None))


def _lacking(history: GitHistory, source: str, destination: str) -> dict[str, Oid]:
    present = _travelling(history, destination)
    return {ref: tip for ref, tip in _travelling(history, source).items() if ref not in present}


def _travelling(history: GitHistory, prefix: str) -> dict[str, Oid]:
    return {
        f"{history.scope.private}{match[1] or ''}{match[2] or 'logs'}/{tip.decode()}": tip
        for name, tip in tips_under(history, prefix).items()
        if (match := _TRAVELS.fullmatch(name))
    }
