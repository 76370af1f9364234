"""`apeira push`, `pull`, `sync` and `status`."""

import sys
from collections.abc import Awaitable, Callable

import click

from apeira_gitstore import BranchReport, GitStore, SyncError, SyncReport
from apeira_gitstore.cli.erasure_descriptions import describe
from apeira_gitstore.cli.output import (
    count,
    json_option,
    note,
    say,
    show,
    show_json,
    table,
    with_advice,
)
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator

_MOST_IN_STEP_LISTED = 3
_STYLES = {"failed": "red", "deferred": "yellow", "none": "dim"}


def may_prompt() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _exchange_command(method: Callable[..., Awaitable[SyncReport]]) -> click.Command:
    """Build the command for `GitStore.push`, `pull` or `sync`, with help from its docstring."""

    @click.command(method.__name__, help=str(method.__doc__).split("\n")[0])
    @click.argument("remote", required=False)
    @click.option("--kept", is_flag=True, help="Deleted and abandoned work too.")
    @json_option
    @with_locator
    async def command(
        locator: StoreLocator, /, remote: str | None, as_json: bool, **options: bool
    ) -> None:
        async with locator.store(may_be_code=True) as store:
            try:
                report = await method(store, remote, **options, interactive=may_prompt())
            except SyncError as error:
                if error.report:
                    show_report = show_json if as_json else _show_changes
                    show_report(error.report)
                    raise click.exceptions.Exit(1) from error
                raise
        if as_json:
            show_json(report)
        elif not _show_changes(report):
            say(f"Nothing to {method.__name__}.")

    return command


@click.command()
@click.argument("remote", required=False)
@click.option("--fetch/--no-fetch", default=True, help="Ask the remote first. Default: yes.")
@json_option
@with_locator
async def status(locator: StoreLocator, remote: str | None, fetch: bool, as_json: bool) -> None:
    """Show what a sync would send and receive."""
    async with locator.store(may_be_code=True) as store:
        try:
            report = await store.status(remote, fetch=fetch, interactive=may_prompt())
        except SyncError as error:
            report = await store.status(remote, fetch=False)
            note(f"{error}\nThis is as of the last fetch.", "yellow")
    if as_json:
        show_json(report)
        return
    against = f"Compared with {report.remote}:" if report.remote else "It has no remote."
    say(f"The store is {locator.path}. {against}")
    rows = {
        name: each for name, each in _rows(report).items() if each.error or each.state != "in_step"
    }
    in_step = [name for name in report.branches if name not in rows]
    if len(in_step) <= _MOST_IN_STEP_LISTED:
        rows = _rows(report)
        in_step = []
    _show_table({name: (each.error or _comparison(each), "") for name, each in rows.items()})
    if in_step:
        branches = "other branches" if rows else "branches"
        say(f"{len(in_step):,} {branches} are up to date.")
    for commit in report.detached:
        say(f"The work at {commit[:12]} is on no branch, so a push leaves it out.")
    _show_erasures(report)


push, pull, sync = map(_exchange_command, (GitStore.push, GitStore.pull, GitStore.sync))
# These go after `--kept`.
push.params[2:2] = [
    click.Option(["--redacted"], is_flag=True, help="Carry this clone's erasures to the remote."),
    click.Option(["--gone"], is_flag=True, help="Send branches that were deleted on the host."),
]


def _show_changes(report: SyncReport) -> bool:
    """Print what a sync changed or left pending, and return whether there was anything."""
    rows = {
        name: (_outcome(each), _STYLES.get(each.action, ""))
        for name, each in _rows(report).items()
        if each.action != "none" or each.change or each.state not in ("in_step", "deleted")
    }
    _show_table(rows)
    _show_erasures(report)
    return bool(rows or report.erasures or report.notices)


def _rows(report: SyncReport) -> dict[str, BranchReport]:
    info = {f"{name} (title, meta)".lstrip(): each for name, each in report.info.items()}
    return report.branches | info


def _show_erasures(report: SyncReport) -> None:
    for erasure in report.erasures:
        for line in describe(erasure):
            say(line)
    for line in report.notices:
        say(line)


def _show_table(rows: dict[str, tuple[str, str]]) -> None:
    show(table([(name, (with_advice(text), style)) for name, (text, style) in rows.items()]))


def _outcome(branch: BranchReport) -> str:
    received = f"received {_entries(branch.received)}"
    sent = f"sent {_entries(branch.sent)}"
    done = {
        "pulled": received,
        "pushed": sent,
        "synced": f"{received}, {sent}",
        "deferred": f"{received}, to be applied after the running turn",
        "failed": f"failed: {branch.error}",
    }.get(branch.action)
    change = {
        "deleted": "deleted",
        "renamed": f"renamed to {branch.new_name}",
        "kept": "deleted on one side, but kept, since the other added to it",
        "erased": "purged" if branch.state == "deleted" else "entries erased",
        "displaced": f"another branch took this name, so this clone's is now {branch.new_name}",
        "split": f"went on in both places, so this clone's line is now {branch.new_name}",
        "activated": "now the conversation's active branch",
    }.get(branch.change or "")
    is_settled = branch.state in ("in_step", "deleted") or branch.action == "deferred"
    if branch.action == "failed":
        return str(done)
    if change and not (branch.received or branch.sent):
        done = None
    comparison = None if is_settled else _comparison(branch)
    return "; ".join(part for part in (change, done, comparison) if part)


def _comparison(branch: BranchReport) -> str:
    if branch.state == "gone" and branch.new_name:
        return f"renamed to {branch.new_name} on the remote; a pull follows that"
    ahead = _entries(branch.ahead)
    behind = _entries(branch.behind)
    return {
        "in_step": "up to date",
        "ahead": f"{ahead} to push",
        "behind": f"{behind} to pull",
        "diverged": f"{ahead} to push, {behind} to pull",
        "deleted": "deleted here, still on the remote",
        "gone": "gone from the remote; `apeira push --gone` sends it again",
    }[branch.state]


def _entries(number: int) -> str:
    return count(number, "entry", "entries") if number else "changes"
