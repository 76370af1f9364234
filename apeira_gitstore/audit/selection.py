"""Picking entries out of a history: by a filter, or one by its name."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from apeira.entries import AgentEntry
from apeira.errors import SessionError
from apeira.session import rules
from apeira.session.nodes import Node
from apeira.session.targets import resolve_tip
from apeira_gitstore.audit.lines import Line, each_node, lines_of
from apeira_gitstore.audit.turns import Told, TurnRecord, told
from apeira_gitstore.format.description import is_notable, text_of_entry
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class Detail:
    """An entry with what surrounds it. `kind` is a role, `call`, `result`, `state` and so on."""

    branch: str
    entry: AgentEntry
    kind: str
    text: str
    tool: str | None
    turn: TurnRecord | None
    author: str | None = None

    @classmethod
    def of(cls, each: Told, branch: str, author: str | None = None) -> "Detail":
        text = text_of_entry(each.entry.type, each.entry.data, each.tool)
        return cls(branch, each.entry, each.kind, text, each.tool, each.turn, author)


@dataclass(frozen=True, slots=True)
class Filter:
    """An entry must pass every part. `model` and `failed` take whole turns."""

    roles: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    model: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    failed: bool = False
    last: int | None = None
    author: str | None = None  # A part of the name or address, in any case.

    def admits(self, each: Told) -> bool:
        role = "tool" if each.kind in ("call", "result") else each.kind
        seconds, turn = each.entry.timestamp / 1000, each.turn
        return (
            (not self.roles or role in self.roles or each.kind in self.roles)
            and (not self.tools or each.tool in self.tools)
            and (
                not self.model or self.model in (each.entry.meta.get("model"), turn and turn.model)
            )
            and (not self.since or seconds >= self.since.timestamp())
            and (not self.until or 0 < seconds < self.until.timestamp())
            and (not self.failed or (turn is not None and turn.outcome == "failed"))
        )


async def select(
    store: GitStore,
    target: str | None = None,
    where: Filter = Filter(),
    *,
    everything: bool = False,
    progress: Progress | None = None,
) -> list[Detail]:
    """From the head, a target, or every line of work. Routine events are left out."""

    def work(history: GitHistory) -> list[Detail]:
        lines = lines_of(history, progress) if everything else [line_at(history, target)]
        owners = {node: line for line, node in each_node(lines)}
        admitted = (
            e for e in told(owners) if is_notable(e.entry.type, e.entry.data) and where.admits(e)
        )
        found = []
        for line, group in groupby(admitted, lambda each: owners[each.node]):
            entries = list(group)
            authors = _authors(history, line, [each.node for each in entries])
            found += [Detail.of(each, line.name, authors[each.entry.id]) for each in entries]
        if where.author:
            found = [e for e in found if where.author.casefold() in (e.author or "").casefold()]
        if where.last is None:
            return found
        by_age = sorted(found, key=lambda each: each.entry.timestamp) if everything else found
        latest = set(map(id, by_age[max(0, len(found) - where.last) :]))
        return [each for each in found if id(each) in latest]

    return await store.backend.run(work)


async def describe(store: GitStore, target: str) -> Detail:
    """The entry that a target names, or the last one before it."""

    def work(history: GitHistory) -> Detail:
        point = line_at(history, target).tip
        records = [record for node in point.ancestry() for record in reversed(node.records)]
        named = [record for record in point.records if record.id.startswith(target)]
        wanted = next(iter(named or [each for each in records if not each.is_event]), None)
        if wanted is None:
            raise SessionError("not_found", f"Nothing has been said at {target!r}.")
        # The end of its turn lies further on.
        line = line_at(history, None)
        if not _passes(line, point):
            others = (each for each in lines_of(history) if _passes(each, point))
            line = next(others, Line(target, point, False, False))
        found = (each for each in told(line.tip.path()) if each.entry.origin == wanted.origin)
        each = next(found)
        return Detail.of(each, line.name, _authors(history, line, [each.node])[each.entry.id])

    return await store.backend.run(work)


def line_at(history: GitHistory, target: str | None) -> Line:
    view = history.view()
    head = rules.starting_position(view, None) or view.root
    name = target or (head if isinstance(head, str) else "HEAD")
    return Line(name, resolve_tip(view, head, target), False, target is None)


def _authors(history: GitHistory, line: Line, nodes: list[Node]) -> dict[str, str | None]:
    """By entry id, as `Name <email>`."""
    records = (each for group in history.view().with_authors(line.tip, nodes) for each in group)
    return {each.id: each.author and each.author.rsplit(" ", 2)[0] for each in records}


def _passes(line: Line, point: Node) -> bool:
    return any(node is point for node in line.tip.ancestry())
