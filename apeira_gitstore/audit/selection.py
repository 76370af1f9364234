"""Selecting entries from a history, by filter or by target."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from apeira import AgentEntry, SessionError
from apeira.backend import Node, resolve_tip, rules
from apeira_gitstore.audit.tips import NamedTip, each_node, named_tips
from apeira_gitstore.catalog.failures import failed_entries
from apeira_gitstore.catalog.period import Period
from apeira_gitstore.format.description import is_notable, text_of_entry
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.turns import EntryInContext, TurnRecord, in_context
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class Detail:
    """An entry with its branch and turn. `kind` is a role, `call`, `result`, `state` and so on."""

    branch: str
    entry: AgentEntry
    kind: str
    text: str
    tool: str | None
    turn: TurnRecord | None
    author: str | None = None

    @classmethod
    def of(cls, each: EntryInContext, branch: str, author: str | None = None) -> "Detail":
        text = text_of_entry(each.entry.type, each.entry.data, each.tool)
        return cls(branch, each.entry, each.kind, text, each.tool, each.turn, author)


@dataclass(frozen=True, slots=True)
class Filter:
    """Conditions that an entry must all meet.

    `model` matches whole turns. `failed` matches those, and a tool's error with its call.
    """

    roles: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    model: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    failed: bool = False
    last: int | None = None
    author: str | None = None  # A case-insensitive substring of the name or email.

    def admits(self, each: EntryInContext) -> bool:
        role = "tool" if each.kind in ("call", "result") else each.kind
        if self.roles and role not in self.roles and each.kind not in self.roles:
            return False
        if self.tools and each.tool not in self.tools:
            return False
        model_of_turn = each.turn.model if each.turn else None
        if self.model and self.model not in (each.entry.meta.get("model"), model_of_turn):
            return False
        return Period(self.since, self.until).has(each.entry.timestamp)


async def select(
    store: GitStore,
    target: str | None = None,
    where: Filter = Filter(),
    *,
    everything: bool = False,
    progress: Progress | None = None,
) -> list[Detail]:
    """List matching entries up to the head, a target or every tip, without routine events."""

    def work(history: GitHistory) -> list[Detail]:
        tips = named_tips(history, progress) if everything else [tip_at(history, target)]
        owners = {node: named for named, node in each_node(tips)}
        entries = in_context(owners)
        admitted = (
            e
            for e in (failed_entries(entries) if where.failed else entries)
            if is_notable(e.entry.type, e.entry.data) and where.admits(e)
        )
        found = []
        for named, group in groupby(admitted, lambda each: owners[each.node]):
            entries = list(group)
            authors = history.view().authors(named.tip, [each.node for each in entries])
            found += [Detail.of(each, named.name, authors[each.entry.id]) for each in entries]
        if where.author:
            found = [e for e in found if where.author.casefold() in (e.author or "").casefold()]
        if where.last is None:
            return found
        by_age = sorted(found, key=lambda each: each.entry.timestamp) if everything else found
        latest = set(map(id, by_age[max(0, len(found) - where.last) :]))
        return [each for each in found if id(each) in latest]

    return await store.backend.run(work)


async def describe(store: GitStore, target: str) -> Detail:
    """Return the entry that a target names, or else the last non-event entry up to it."""

    def work(history: GitHistory) -> Detail:
        point = tip_at(history, target).tip
        records = list(point.latest_first())
        matching = [record for record in point.records if record.id.startswith(target)]
        wanted = next(iter(matching or [each for each in records if not each.is_event]), None)
        if wanted is None:
            raise SessionError("not_found", f"There are no entries at {target!r}.")
        # Read on to a tip that contains the entry, since its turn may end after it.
        named = tip_at(history, None)
        if not _contains(named, point):
            others = (each for each in named_tips(history) if _contains(each, point))
            named = next(others, NamedTip(target, point, False, False))
        found = (
            each for each in in_context(named.tip.path()) if each.entry.origin == wanted.origin
        )
        each = next(found)
        authors = history.view().authors(named.tip, [each.node])
        return Detail.of(each, named.name, authors[each.entry.id])

    return await store.backend.run(work)


def tip_at(history: GitHistory, target: str | None) -> NamedTip:
    """Resolve a target, or the head if it is `None`."""
    view = history.view()
    head = rules.starting_position(view, None) or view.root
    name = target or (head if isinstance(head, str) else "HEAD")
    return NamedTip(name, resolve_tip(view, head, target), False, target is None)


def _contains(named: NamedTip, point: Node) -> bool:
    return any(node is point for node in named.tip.ancestry())
