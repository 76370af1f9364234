"""The conversations behind a change of code, in a form that is fit to share."""

from dataclasses import dataclass, replace
from pathlib import Path

from apeira_gitstore.audit.attribution import TurnBehind, turns_of
from apeira_gitstore.audit.code_changes import change_in
from apeira_gitstore.audit.line_matching import can_be_attributed
from apeira_gitstore.audit.masked import mask_for, masked_origin
from apeira_gitstore.audit.totals import totals_by_model
from apeira_gitstore.catalog.counts import UNKNOWN
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.known_projects import project_at
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class ConversationBehind:
    """`cost` and `models` are the whole conversation's, with its subagents."""

    conversation: str
    title: str
    models: list[str]
    cost: float
    files: list[str]
    turns: list[TurnBehind]


@dataclass(frozen=True, slots=True)
class Review:
    """`lines` counts the added lines that can be told apart, and `agent_lines` the agents' part.

    `cost` is an estimate in US dollars. It leaves out `unpriced_tokens`, of unknown models.
    """

    conversations: list[ConversationBehind]
    lines: int
    agent_lines: int
    share: float
    cost: float
    unpriced_tokens: int


async def review(store: GitStore, folder: Path, revision: str) -> Review:
    """Describe what is behind a commit or a range `A..B`, with credentials masked."""

    def work(history: GitHistory) -> Review:
        project = project_at(folder)
        change = change_in(project.folder, revision)
        by_name: dict[str, list[TurnBehind]] = {}
        written: set[tuple[str, int]] = set()
        for turn in turns_of(history, project, change):
            by_name.setdefault(turn.origin.conversation, []).append(turn)
            written.update((name, each) for name in turn.lines for each in turn.lines[name])
        added = written | {
            (file.name, number)
            for file in change.files
            for number in file.added
            if can_be_attributed(file.lines[number - 1])
        }
        totals = totals_by_model(history, list(by_name)).values()
        return Review(
            [_conversation(history, name, turns) for name, turns in by_name.items()],
            len(added),
            len(written),
            len(written) / len(added) if added else 0.0,
            sum(each.cost for each in totals),
            sum(each.unpriced_tokens for each in totals),
        )

    return await store.backend.run(work)


def _conversation(history: GitHistory, name: str, turns: list[TurnBehind]) -> ConversationBehind:
    own = history.inside(name)
    mask, totals = mask_for(own), totals_by_model(history, [name])
    turns = [replace(each, origin=masked_origin(each.origin, mask, own)) for each in turns]
    return ConversationBehind(
        name,
        turns[0].origin.title or "",
        [model for model in totals if model != UNKNOWN],
        sum(each.cost for each in totals.values()),
        sorted({file for each in turns for file in (*each.lines, *each.deleted)}),
        turns,
    )
