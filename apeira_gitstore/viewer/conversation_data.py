"""The data from which the page draws one conversation."""

from collections.abc import Iterable, Iterator
from typing import Any

from apeira import AgentEntry
from apeira.backend import USAGE_EVENT, Node, first_words, nodes_of
from apeira_gitstore.audit.tips import NamedTip
from apeira_gitstore.format.description import is_notable, shown_kind, text_of_entry
from apeira_gitstore.format.tool_names import calls_of
from apeira_gitstore.history.turns import EntryInContext, in_context
from apeira_gitstore.viewer import markup

Shown = dict[str, Any]


def conversation_data(tips: list[NamedTip]) -> dict[str, Any]:
    """Build the data. An entry's `parent` and a branch's `tip` index into `entries`.

    Tokens are shown once: on their entry, or for an event, on the entry before it.
    """
    nodes = nodes_of(named.tip for named in tips)
    every = in_context(nodes)
    contexts = {each.entry.origin: each for each in reversed(every)}
    spent = {
        each.entry.origin: each.usage.total_tokens for each in _counted_once(every) if each.usage
    }
    entries: list[Shown] = []
    indexes: dict[tuple[int, str, bytes], int] = {}
    ends: dict[Node | None, int] = {None: -1}
    uncaptioned = dict(spent)
    for node in nodes:
        last = ends[node.parent]
        for record in node.records:
            for shown in _shown(record.to_entry(), contexts[record.origin]):
                parent, last = (
                    last,
                    indexes.setdefault((last, shown["id"], record.data), len(entries)),
                )
                if last == len(entries):
                    entries.append({**shown, "parent": parent})
                    uncaptioned[record.origin] = spent.get(record.origin, 0)
            if last >= 0 and (tokens := uncaptioned.pop(record.origin, 0)):
                entries[last]["tokens"] = entries[last].get("tokens", 0) + tokens
        ends[node] = last
    branches = [
        {"name": named.name.rpartition("/")[2], "tip": ends[named.tip], "kept": not named.is_branch}
        for named in tips
    ]
    return {"entries": entries, "branches": branches, "tokens": sum(spent.values())}


def _counted_once(entries: Iterable[EntryInContext]) -> list[EntryInContext]:
    """Drop edited copies, and the usage of child agents whose own turns are here."""
    unique = list({each.entry.origin: each for each in reversed([*entries])}.values())[::-1]
    turns = {each.turn.id for each in unique if each.turn}

    def is_repeated(each: EntryInContext) -> bool:
        match each.kind, each.entry.data:
            case "event", {"type": type, "of": str(turn)}:
                is_known = turn in turns
                turns.add(turn)  # Each turn around it has recorded it.
                return type == USAGE_EVENT and is_known
        return False

    return [each for each in unique if not is_repeated(each)]


def _shown(entry: AgentEntry, context: EntryInContext) -> Iterator[Shown]:
    if isinstance(setup := entry.meta.get("setup"), dict) and setup.get("instructions"):
        yield {
            "id": f"{entry.id}-setup",
            "kind": "instructions",
            "text": str(setup["instructions"]),
        }
    if is_notable(entry.type, entry.data):
        kind = shown_kind(entry)
        fields = {"id": entry.id, "kind": kind, "time": entry.timestamp, "tool": context.tool}
        fields |= _content(entry, kind) | {"trouble": _trouble(entry, kind, context)}
        if kind in ("assistant", "call", "reasoning"):
            fields["model"] = str(entry.meta.get("model") or "")
        yield {key: value for key, value in fields.items() if value}


def _content(entry: AgentEntry, kind: str) -> Shown:
    data = entry.data
    if kind == "result":
        return {
            "text": markup.readable_output(data["output"]),
            "images": markup.images_in(data["output"]),
        }
    if kind == "call":
        return {
            "html": markup.call(data),
            "brief": first_words(markup.readable_output(data["arguments"]).strip("{}"), 80),
        }
    text = text_of_entry(entry.type, data)
    images = markup.images_in(data.get("content")) if entry.type == "input" else []
    is_prose = kind in ("reasoning", "compact") or (kind == "assistant" and not calls_of(data))
    html = markup.markdown(text) if is_prose else None
    return {"html": html, "text": None if html else text, "images": images}


def _trouble(entry: AgentEntry, kind: str, context: EntryInContext) -> str | None:
    if kind == "event":
        return {"turn.failed": "failed", "turn.aborted": "interrupted"}.get(entry.data["type"])
    if kind == "user" and context.turn and context.turn.outcome == "unfinished":
        return "unfinished"
    return "error" if entry.meta.get("error") is True else None
