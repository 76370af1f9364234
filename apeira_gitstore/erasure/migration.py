"""Migrating the erasures that release 0.2 made in this clone and noted in `erasures.json`."""

from apeira_gitstore.erasure.purge_rewrite import branch_names, names_in_logs
from apeira_gitstore.format.erasure_record import name_digest
from apeira_gitstore.history.erasure_records import records_on_branches, store_record
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref


def migrate_erasures(history: GitHistory) -> None:
    """Give each old erasure a record, so that it can be pushed and blocks pushes of old copies."""
    history, old_notes = history.within(None), history.own_folder / "erasures.json"
    if not old_notes.exists():
        return
    with history.writing():
        tips = history.tips()
        names = branch_names(tips) | {name for _, name in names_in_logs(history, tips)}
        # A purged branch's record is the last commit of its ref under `deleted/`.
        branches = {history.ref_names.deleted(name): name for name in names}
        branches |= {ref: parse_ref(ref).name for ref in tips if parse_ref(ref).is_branch}
        lines = [(branches.get(ref, ""), tip, None) for ref, tip in tips.items()]
        for id, record in records_on_branches(history, lines).items():
            with history.erasure_log.changing(id) as note:
                note.is_accepted = True
                note.previewed = [name_digest(id, name) for name in names]
            store_record(history, record)
        old_notes.unlink(missing_ok=True)
