"""The conversations behind a change of code, in a form that is fit to share."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from apeira.backend import is_valid_name
from apeira_gitstore.audit.attribution import TurnBehind, turns_of
from apeira_gitstore.audit.code_changes import CodeChange, change_in
from apeira_gitstore.audit.line_matching import can_be_attributed
from apeira_gitstore.audit.masked import mask_for, masked_origin, masked_title
from apeira_gitstore.audit.totals import Totals, totals_by_model
from apeira_gitstore.catalog.counts import UNKNOWN
from apeira_gitstore.format.approvals import is_approval
from apeira_gitstore.format.injected import is_prompt, typed_text
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.known_projects import KnownProjects, project_at
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.locator.routing import Router
from apeira_gitstore.locator.settings import Settings
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class ConversationBehind:
    """A conversation behind a change. `cost` and `models` are of all of it, with its subagents."""

    conversation: str
    title: str
    models: list[str]
    cost: float
    files: list[str]
    turns: list[TurnBehind]


@dataclass(frozen=True, slots=True)
class Review:
    """The conversations behind a change of code.

    `lines` counts the added lines that can be told apart, and `agent_lines` the agents' part.
    `cost` is an estimate in US dollars. It leaves out `unpriced_tokens`, of unknown models.
    """

    conversations: list[ConversationBehind]
    lines: int
    agent_lines: int
    share: float
    cost: float
    unpriced_tokens: int


async def review(store: GitStore | Sequence[GitStore], folder: Path, revision: str) -> Review:
    """Describe what is behind a commit or a range `A..B`, with credentials masked.

    Of several stores, the first that has a conversation counts. Excluded projects are left out.
    """
    project = await asyncio.to_thread(project_at, folder)
    change = await asyncio.to_thread(change_in, project.folder, revision)
    found: list[ConversationBehind] = []
    totals: list[Totals] = []
    for each in [store] if isinstance(store, GitStore) else store:
        known = {conversation.conversation for conversation in found}
        new = await each.backend.run(partial(_behind, project=project, change=change, known=known))
        names = [name for e in new for name in _with_subagents(e.conversation, e.turns)]
        totals += (await each.backend.run(partial(totals_by_model, names=names))).values()
        found += new
    turns = [turn for each in found for turn in each.turns]
    written = {(name, number) for e in turns for name in e.lines for number in e.lines[name]}
    added = written | {
        (file.name, number)
        for file in change.files
        for number in file.added
        if can_be_attributed(file.lines[number - 1])
    }
    return Review(
        found,
        len(added),
        len(written),
        len(written) / len(added) if added else 0.0,
        sum(each.cost for each in totals),
        sum(each.unpriced_tokens for each in totals),
    )


def _behind(
    history: GitHistory, project: Project, change: CodeChange, known: set[str]
) -> list[ConversationBehind]:
    router = Router(Settings.load(), KnownProjects())
    owned: set[str] = set()

    def choose(metas: Mapping[str, Mapping[str, Any]]) -> list[str]:
        owned.update(map(history.ref_names.relative, project.owned_among(metas)))
        return router.not_excluded(list(metas), metas)

    by_name: dict[str, list[TurnBehind]] = {}
    for turn in turns_of(history, project, change, choose):
        by_name.setdefault(_main_session(history, turn.origin.conversation), []).append(turn)
    return [
        _conversation(history, name, turns, is_titled=name in owned)
        for name, turns in by_name.items()
        if name not in known
    ]


def _main_session(history: GitHistory, name: str) -> str:
    """Return the conversation that started a subagent's, or else that one itself."""
    chain = [name]
    while True:
        parent = history.inside(chain[-1]).conversation().info.meta.get("parent")
        if not isinstance(parent, str) or parent in chain or not is_valid_name(parent):
            break
        if not history.inside(parent).conversation().exists:
            break
        chain.append(parent)
    return chain[-1]


def _with_subagents(name: str, turns: list[TurnBehind]) -> set[str]:
    return {name, *(each.origin.conversation for each in turns)}


def _conversation(
    history: GitHistory, name: str, turns: list[TurnBehind], is_titled: bool
) -> ConversationBehind:
    """Describe a conversation, masked. One that began outside the project goes without a title."""
    names = _with_subagents(name, turns)
    own, totals = history.inside(name), totals_by_model(history, [*names])
    masks = {e: mask_for(history.inside(e)) for e in names}
    title = masked_title(own, masks[name]) if is_titled else ""
    shown = []
    for turn in turns:
        origin = turn.origin
        if origin.conversation != name:  # Its prompt is the model's, so show the person's too.
            origin = replace(origin, request=_prompt_before(own, origin.timestamp))
            origin = masked_origin(origin, masks[origin.conversation], title)
        shown.append(replace(turn, origin=masked_origin(origin, masks[name], title)))
    return ConversationBehind(
        name,
        title,
        [model for model in totals if model != UNKNOWN],
        sum(each.cost for each in totals.values()),
        sorted({file for each in turns for file in (*each.lines, *each.deleted)}),
        shown,
    )


def _prompt_before(history: GitHistory, timestamp: int) -> str | None:
    records = history.conversation().active_tip().latest_first()
    inputs = (e.to_entry() for e in records if e.type == "input" and e.timestamp <= timestamp)
    prompts = (typed_text(each.data) for each in inputs if is_prompt(each.data, each.meta))
    return next((each for each in prompts if not is_approval(each)), None)
