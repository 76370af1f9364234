"""Sharing `refs/apeira/`. Each ref travels under its commit's id, so none collide. It blocks."""

import re

from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import RefNames, mirror
from apeira_gitstore.repo.objects import Oid

_TRAVELS = re.compile(r"(ns/[^/]+/)?(?:(kept|replaced|logs)/[0-9a-f]{40}|log)")


def refspecs(ref_names: RefNames, remote: str) -> list[str]:
    """Fetch what travels, and nothing that a remote which is itself a store keeps to itself."""
    private = ref_names.private
    stems = [private.removesuffix("/") + "%2F"] if ref_names.namespace else [f"{private}ns/"]
    stems += [f"{private}{kind}" for kind in ("kept/", "replaced/", "log")]
    return [f"+{stem}*:{mirror(stem, remote)}*" for stem in stems]


def unsent(history: GitHistory, remote: str) -> dict[str, Oid]:
    private = history.ref_names.private
    return _missing_from(history, private, mirror(private, remote))


def take(history: GitHistory, remote: str) -> None:
    new = _missing_from(
        history, mirror(history.ref_names.private, remote), history.ref_names.private
    )
    targets: Targets = {ref: tip for ref, tip in new.items() if history.reader.is_conversation(tip)}
    history.set_refs(targets)


def _missing_from(history: GitHistory, source: str, destination: str) -> dict[str, Oid]:
    present = _travelling(history, destination)
    return {ref: tip for ref, tip in _travelling(history, source).items() if ref not in present}


def _travelling(history: GitHistory, prefix: str) -> dict[str, Oid]:
    return {
        f"{history.ref_names.private}{match[1] or ''}{match[2] or 'logs'}/{tip.decode()}": tip
        for name, tip in history.tips_under(prefix).items()
        if (match := _TRAVELS.fullmatch(name))
    }
