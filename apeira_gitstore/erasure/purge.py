"""`purge`: deleting conversations, and destroying the entries that no other branch has."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from apeira import SessionError
from apeira_gitstore.erasure.accept import accept
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.local_record import at_tip, new_record, remotes_without, stage_made
from apeira_gitstore.erasure.purge_names import names_meant
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite, agreement_keys
from apeira_gitstore.erasure.purge_selection import Selection
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.erasure_records import in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, branch_names, parse_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.inventory import Inventory
from apeira_gitstore.repo.ref_snapshot import RefSnapshot


class NothingToPurge(Exception):
    """No branch has any of the names."""


def purge(
    history: GitHistory,
    names: Sequence[str],
    missing_ok: bool,
    is_alone: bool,
    options: ErasureOptions,
) -> Erased:
    """Purge each branch or conversation of these names, and unless `is_alone` all under them."""
    spelt = {name: names_meant(history, name, is_alone) for name in names}
    everything, records = history.within(None), in_force(history.erasures.own())

    def purges_of(name: str) -> list[ErasureRecord]:
        return [each for each in records if any(map(each.covers, spelt[name]))]

    def select(now: RefSnapshot) -> Selection:
        refs = everything.ref_values()
        chosen = Selection(everything, now, set[str]().union(*spelt.values()), refs)
        if branches := {
            e for n in names for e in _branches_not_meant(n, spelt[n], chosen, missing_ok)
        }:
            chosen = Selection(everything, now, chosen.found - branches, refs)
        for name in (name for name in names if chosen.found.isdisjoint(spelt[name])):
            if name.endswith("/"):  # Under `missing_ok`, it would purge nothing in silence.
                raise SessionError("invalid_ref", f"Leave the last '/' out of {name!r}.")
            if not (missing_ok or purges_of(name)):
                raise SessionError("not_found", f"There is no branch or conversation {name!r}.")
        return chosen

    try:
        return purge_selected(history, select, options)
    except NothingToPurge:
        earlier = [record for name in names for record in purges_of(name)]
        # This finishes what a killed run left.
        return accept(history, earlier[-1], options, widens=False) if earlier else Erased("", "")


def purge_selected(
    history: GitHistory,
    select: Callable[[RefSnapshot], Selection],
    options: ErasureOptions,
    *,
    is_expiry: bool = False,
) -> Erased:
    """Purge what `select` chooses, which may be asked more than once."""
    record = replace(new_record(history, "purge", options), is_expiry=is_expiry)
    inventory = Inventory(history.repository)
    previews: list[frozenset[str]] = []

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        if not (chosen := select(now)).found:
            raise NothingToPurge
        named = chosen.select(record, inventory)
        staying = {ref: tip for ref, tip in chosen.tips.items() if ref not in chosen.going}
        rewrite = PurgeRewrite(history, named, [*chosen.going.values(), *chosen.logged], staying)
        rewrite.spare(tip for ref, tip in staying.items() if parse_ref(ref).kind not in LOGS)
        rewrite.run(chosen.logged)

        unsent = remotes_without(rewrite, chosen.going)
        previews[:] = [unsent]

        def finish(transaction: Transaction, erased: Erased) -> None:
            names = branch_names(chosen.going) | chosen.branches
            history.sync_state.forget(agreement_keys(names, chosen.going))
            transaction.update(dict.fromkeys(history.repository.forget_branches(names)))
            at_tips = (at_tip(ref, tip) for ref, tip in chosen.going.items())
            stage_made(history, transaction, named, [*names, *at_tips], unsent)

        listed = sorted(chosen.branches), chosen.sharing()
        return ErasurePlan(record.id, rewrite, staying, finish, chosen.going, *listed, is_expiry)

    erased = erase(history, make_plan, options, inventory)
    erased.leftovers[:0] = unfinished_remotes(history, record, unsent=previews[0])
    return erased


def _branches_not_meant(
    name: str, spelt: set[str], chosen: Selection, missing_ok: bool
) -> set[str]:
    """Find the branch `b` of `a`, if the name `a/b` is a conversation's too, and so means that."""
    branches = chosen.branches & spelt if "/" in name else set()
    is_conversation = not spelt.isdisjoint(chosen.found - branches)
    if branches and missing_ok and not is_conversation:
        raise SessionError(
            "ambiguous",
            f"{name!r} is no conversation, but a branch of one. To purge that branch, "
            "leave out `missing_ok`.",
        )
    return branches if is_conversation else set()
