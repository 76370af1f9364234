"""`purge`: deleting conversations, and destroying the entries that no other branch has."""

from collections.abc import Callable, Sequence

from apeira import SessionError
from apeira_gitstore.erasure.accept import accept
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.local_record import new_record, note_made
from apeira_gitstore.erasure.purge_rewrite import LOGS, PurgeRewrite
from apeira_gitstore.erasure.purge_selection import Selection
from apeira_gitstore.history.conversation_names import find_namespace, spellings
from apeira_gitstore.history.erasure_records import in_force, read_records
from apeira_gitstore.history.git_history import GitHistory, Targets
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.view import GitView


class NothingToPurge(Exception):
    """No branch has any of the names."""


def purge(
    history: GitHistory, names: Sequence[str], missing_ok: bool, options: ErasureOptions
) -> Erased:
    """Purge each branch or conversation of these names, and all under `name/`."""
    spelt = {name: _full_names(history, name) for name in names}
    everything, records = history.within(None), in_force(read_records(history))
    earlier = []

    def select(view: GitView) -> Selection:
        chosen = Selection(everything, view, set[str]().union(*spelt.values()))
        for name, full_names in spelt.items():
            if chosen.found.isdisjoint(full_names):
                purges = [each for each in records if any(map(each.covers, full_names))]
                if name.endswith("/"):  # Under `missing_ok`, it would purge nothing in silence.
                    raise SessionError("invalid_ref", f"Leave the last '/' out of {name!r}.")
                earlier.extend(purges)
                if not (purges or missing_ok):
                    raise SessionError("not_found", f"There is no branch or conversation {name!r}.")
        return chosen

    try:
        return purge_selected(history, select, options)
    except NothingToPurge:
        # This finishes what a killed run left.
        return accept(history, earlier[-1], options) if earlier else Erased("", "")


def purge_selected(
    history: GitHistory,
    select: Callable[[GitView], Selection],
    options: ErasureOptions,
    *,
    skips_busy: bool = False,
) -> Erased:
    """Purge what `select` chooses, which may be asked more than once."""
    record, names = new_record(history, "purge", options), history.ref_names.within(None)

    def make_plan(view: GitView) -> ErasurePlan:
        if not (chosen := select(view)).branches:
            raise NothingToPurge
        if (head := str(view.value("HEAD")).removeprefix(names.heads)) in chosen.branches:
            raise SessionError(
                "conflict", f"{head!r} is checked out. Check out something else first."
            )
        named = chosen.select(record)
        staying = {ref: tip for ref, tip in chosen.tips.items() if ref not in chosen.going}
        rewrite = PurgeRewrite(history, named, [*chosen.going.values(), *chosen.logged], staying)
        rewrite.spare(tip for ref, tip in staying.items() if parse_ref(ref).kind not in LOGS)
        rewrite.run(chosen.logged)

        def finish(erased: Erased) -> Targets:
            history.sync_state.forget(map(names.digest, chosen.branches))
            history.repository.forget_branches(chosen.branches)
            return note_made(history, named, erased.branches)

        listed = sorted(chosen.branches), chosen.sharing()
        return ErasurePlan(record.id, rewrite, staying, finish, chosen.going, *listed, skips_busy)

    erased = erase(history, make_plan, options)
    erased.leftovers[:0] = unfinished_remotes(history, record.id)
    return erased


def _full_names(history: GitHistory, name: str) -> set[str]:
    """Return how a name may be spelt in a ref, as a conversation or as a branch."""
    if not name:
        raise SessionError("invalid_ref", "Give the name of a branch or a conversation.")
    *folders, last = parts = name.split("/")
    found = {history.ref_names.folder + "/".join(spellings(part)[-1] for part in parts)}
    parent = find_namespace(history, folders)
    return found | {f"{parent}/{each}" if parent else each for each in spellings(last)}
