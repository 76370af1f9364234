"""`purge`: deleting conversations, and destroying the entries that no other branch has."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from apeira import SessionError
from apeira_gitstore.erasure.accept import accept
from apeira_gitstore.erasure.erase import Erased, ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.leftovers import unfinished_remotes
from apeira_gitstore.erasure.local_record import (
    at_tip,
    new_record,
    remotes_without,
    stage_own_erasure,
)
from apeira_gitstore.erasure.purge_names import names_meant
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite, sync_state_keys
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
    nested: bool,
    options: ErasureOptions,
) -> Erased:
    """Purge each branch or conversation of these names, and if `nested` all inside them."""
    spelt = {name: names_meant(history, name, nested) for name in names}
    everything = history.within(None)
    records = in_force(history.erasures.own())

    def purges_of(name: str) -> list[ErasureRecord]:
        return [each for each in records if any(map(each.covers, spelt[name]))]

    def select(now: RefSnapshot) -> Selection:
        refs = everything.ref_values()
        chosen = Selection(everything, now, set[str]().union(*spelt.values()), refs)
        not_meant: set[str] = set()
        for name in names:
            not_meant |= _branches_not_meant(name, spelt[name], chosen, missing_ok)
        if not_meant:
            chosen = Selection(everything, now, chosen.found - not_meant, refs)
        for name in names:
            if not chosen.found.isdisjoint(spelt[name]):
                continue
            if name.endswith("/"):  # Under `missing_ok`, it would purge nothing in silence.
                raise SessionError("invalid_ref", f"Leave the last '/' out of {name!r}.")
            if not (missing_ok or purges_of(name)):
                raise SessionError("not_found", f"There is no branch or conversation {name!r}.")
        return chosen

    try:
        return purge_selected(history, select, options)
    except NothingToPurge:
        earlier = [record for name in names for record in purges_of(name)]
        if not earlier:
            return Erased("", "")
        # This finishes what a killed run left.
        return accept(history, earlier[-1], options, widen=False)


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
    unsent: frozenset[str] = frozenset()  # From the latest plan.

    def make_plan(now: RefSnapshot) -> ErasurePlan:
        nonlocal unsent
        chosen = select(now)
        if not chosen.found:
            raise NothingToPurge
        named = chosen.select(record, inventory)
        staying = {ref: tip for ref, tip in chosen.tips.items() if ref not in chosen.going}
        rewrite = PurgeRewrite(history, named, [*chosen.going.values(), *chosen.logged], staying)
        rewrite.spare(tip for ref, tip in staying.items() if parse_ref(ref).kind not in LOGS)
        rewrite.run(chosen.logged)
        unsent = remotes_without(rewrite, chosen.going)

        def finish(transaction: Transaction, erased: Erased) -> None:
            names = branch_names(chosen.going) | chosen.branches
            history.sync_state.forget(sync_state_keys(names, chosen.going))
            transaction.update(dict.fromkeys(history.repository.forget_branches(names)))
            at_tips = (at_tip(ref, tip) for ref, tip in chosen.going.items())
            stage_own_erasure(history, transaction, named, [*names, *at_tips], unsent)

        return ErasurePlan(
            record.id,
            rewrite,
            rewritten=staying,
            finish=finish,
            deleted=chosen.going,
            branches=sorted(chosen.branches),
            sharing=chosen.sharing(),
            skips_busy=is_expiry,
        )

    erased = erase(history, make_plan, options, inventory)
    erased.leftovers = unfinished_remotes(history, record, unsent=unsent) + erased.leftovers
    return erased


def _branches_not_meant(
    name: str, spelt: set[str], chosen: Selection, missing_ok: bool
) -> set[str]:
    """Find the branches to leave out: if `a/b` is a conversation, it is not a branch of `a`."""
    branches = chosen.branches & spelt if "/" in name else set()
    is_conversation = not spelt.isdisjoint(chosen.found - branches)
    if branches and missing_ok and not is_conversation:
        raise SessionError(
            "ambiguous",
            f"{name!r} is no conversation, but a branch of one. To purge that branch, "
            "leave out `missing_ok`.",
        )
    return branches if is_conversation else set()
