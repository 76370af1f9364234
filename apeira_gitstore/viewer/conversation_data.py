"""The data from which the page draws one conversation. Blocking I/O."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from apeira_gitstore.audit.totals import total_of
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.section import Tip
from apeira_gitstore.format.imported import digest, framework_of
from apeira_gitstore.viewer.entry_data import EntryTree
from apeira_gitstore.viewer.listing import rows_of
from apeira_gitstore.viewer.selection import Selection, parent_of
from apeira_gitstore.viewer.subagents import Subagent, subagents_of, with_subagents
from apeira_gitstore.viewer.tool_use import relative_path


def conversation_data(selection: Selection, command: Sequence[str]) -> dict[str, Any]:
    """Build the data. `command` is `apeira` with the options that choose this store.

    A branch's `tip` is a place in `entries`.
    """
    subagents = subagents_of(selection)
    started = {each.call: each.selection.namespace for each in subagents if each.call}
    tree = EntryTree(selection, started)
    branches = [
        {
            "name": tip.name,
            "tip": tree.ends[tip.node],
            "kept": not tip.is_branch,
            "resume": _resume_command(selection, tip, command),
        }
        for tip in selection.tips
    ]
    data = {
        **rows_of([selection])[0],
        "entries": tree.entries,
        "branches": branches,
        "subagents": list(map(_subagent, subagents)),
        "problems": [f"Left out {name}: {error}" for name, error in selection.errors.items()],
    }
    if not selection.is_one_branch:  # These are of the whole conversation.
        data["totals"] = asdict(total_of(Catalog(selection.history), selection.family))
        data["gitBranch"] = str(selection.meta.get("git_branch") or "")
    return data


def version_of(selection: Selection) -> str:
    """Return a value that changes with a conversation's data, and costs far less."""
    state = [
        ([(tip.name, tip.node.key) for tip in each.tips], each.contents.conversation.info_tip.key)
        for each in [selection, *selection.nested]
    ]
    return digest(repr([state, list(selection.errors)]))


def _subagent(subagent: Subagent) -> dict[str, Any]:
    """Describe a subagent, with each file that it or one of its own changed, and which did."""
    files = {
        relative_path(path, each.folder): each.namespace
        for each in with_subagents(subagent.selection)
        for _, path in each.edits
    }
    return {
        "id": subagent.selection.namespace,
        "title": subagent.selection.title,
        "hasCall": subagent.call is not None,
        "files": list(files.items()),
    }


def _resume_command(selection: Selection, tip: Tip, command: Sequence[str]) -> str | None:
    """Return the command that goes on with a branch, unless that is another program's job."""
    if selection.part or not tip.is_branch or parent_of(selection.namespace, selection.meta):
        return None
    first = next(iter(tip.node.all_records()), None)
    if first and framework_of(first):
        return None
    if not selection.namespace:
        target = tip.name
    elif tip is selection.tips[0]:
        target = selection.namespace
    else:
        target = f"{selection.namespace}/{tip.name}"
    verb = ["resume"] if selection.folder else ["chat", "-c"]  # A coding session has a folder.
    return shlex.join([*command, *verb, target])
