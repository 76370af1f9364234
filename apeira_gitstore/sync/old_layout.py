"""Moving conversations that release 0.2 kept among a code repository's branches. Blocking I/O."""

import os
from contextlib import suppress

from apeira import SessionError
from apeira_gitstore.history.erasure_records import in_force, is_purged_branch, read_records
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import tracking_ref
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.sync.apply_fetched import apply_tip


def move_local_branches(history: GitHistory) -> None:
    """Move conversations out of `refs/heads/`. If one is checked out, detach HEAD there."""
    history = history.within(None)

    def plan(view: GitView) -> tuple[Targets, None]:
        targets: Targets = {}
        for name, tip in _conversations(history, HEADS).items():
            new, old = history.ref_names.heads + name, HEADS + name
            view.values[old] = tip
            # An older Apeira that was still running can have made the branch a second time.
            new += f"-{tip.decode()[:10]}" * (view.value(new) not in (None, tip))
            targets |= {new: tip, **({"HEAD": tip} if view.value("HEAD") == old else {}), old: None}
        return targets, None

    if history.ref_names.is_beside_code and _conversations(history, HEADS):
        with history.writing():
            logs = history.repository.common_dir / "logs"
            for name in _conversations(history, HEADS):
                with suppress(FileNotFoundError):
                    os.renames(logs / HEADS / name, logs / history.ref_names.heads / name)
            history.publish(plan)


def take_pushed_branches(history: GitHistory, remote: str) -> None:
    """Pull the conversations that a remote still has under `refs/heads/`, unless erased."""
    names, view = history.ref_names, history.view()
    if not names.is_beside_code:
        return
    erasures = in_force(read_records(history))
    for name, tip in _conversations(history, tracking_ref(HEADS + names.folder, remote)).items():
        with suppress(SessionError):  # It stays where it is, for plain Git to read.
            had = filter(None, map(view.commit, (names.branches + name, names.deleted(name))))
            entries = history.reader.load(tip).all_records()
            if not (
                is_purged_branch(history, tip)
                or any(history.reader.adds_nothing(tip, to=each) for each in had)
                or any(e.is_old_copy(r.id, r.data + r.meta) for e in erasures for r in entries)
            ):
                apply_tip(history, name, tip)


def _conversations(history: GitHistory, folder: str) -> dict[str, Oid]:
    tips = history.tips_under(folder).items()
    return {name: tip for name, tip in tips if name != "HEAD" and history.is_ours(tip)}
