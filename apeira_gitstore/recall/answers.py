"""The answers of the recall tools. Each has its credentials masked, and is marked as recalled."""

import asyncio
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path

from apeira import ApeiraError
from apeira.backend import Node, first_words
from apeira_gitstore.audit.attribution import BlamedLine, blamed_lines
from apeira_gitstore.audit.masked import mask_for, masked_origin, masked_title
from apeira_gitstore.audit.recorded_edits import Origin
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.period import Period
from apeira_gitstore.catalog.summaries import SUMMARIES
from apeira_gitstore.checks.masking import Mask
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.format.description import minute, text_of_entry
from apeira_gitstore.format.injected import typed_text
from apeira_gitstore.format.recalled import as_record, has_record
from apeira_gitstore.history.conversation_names import relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.turns import in_context
from apeira_gitstore.recall.excerpts import Message, excerpt
from apeira_gitstore.recall.scope import Source
from apeira_gitstore.search import hits
from apeira_gitstore.search.query import Query
from apeira_gitstore.search.snippets import matches_in, snippet_of

_MOST_HITS = 20
_MOST_TOKENS = 8000
_LEAST_TOKENS = 250
_MOST_ORIGINS = 12
_SHOWN_KINDS = ("user", "assistant", "reasoning", "call", "result", "compact")
_ROLES = ("user", "assistant", "reasoning", "tool", "title")
_LINES = re.compile(r"\s*(\d{1,9})(?:\s*[-,:]\s*(\d{1,9}))?\s*")


class Recall:
    """The tools `search`, `read` and `blame`.

    `sources` is asked at each call, so that a newly excluded project is hidden at once.
    """

    def __init__(self, sources: Callable[[], list[Source]]) -> None:
        self._sources = sources

    async def search(
        self, query: str, limit: int = 5, since: str | None = None, file: str | None = None
    ) -> str:
        limit = max(1, min(limit, _MOST_HITS))
        period = Period(_date(since), None)
        found: list[hits.SearchHit] = []
        for store, choose in await asyncio.to_thread(self._sources):
            where = hits.Conditions("", period, _ROLES, file or None, choose)
            work = partial(_masked_hits, query=query, limit=limit, where=where)
            found = hits.merged(found, await store.backend.run(work), limit)
        return as_record("\n\n".join(map(_hit, found)) or "No past conversation matches.")

    async def read(
        self, conversation: str, around: str | None = None, offset: int = 0, tokens: int = 2000
    ) -> str:
        tokens = max(_LEAST_TOKENS, min(tokens, _MOST_TOKENS))
        problem = "There is no such conversation. `search` gives their names."
        for source in await asyncio.to_thread(self._sources):
            work = partial(_read, source=source, name=conversation, around=around or "")
            if found := await source.store.backend.run(work):
                title, messages, centre = found
                if centre is not None:
                    part = excerpt(messages, centre, max(0, offset), tokens)
                    return as_record(f"{first_words(title, 100)}\n\n{part}")
                problem = "That conversation has no such entry. Leave out `around` for its start."
        raise ApeiraError(problem)

    async def blame(self, file: Path, lines: str | None = None) -> str:
        origins: dict[int, Origin] = {}
        for source in await asyncio.to_thread(self._sources):
            work = partial(_masked_origins, source=source, file=file, lines=_line_range(lines))
            for number, origin in (await source.store.backend.run(work)).items():
                if number not in origins or origins[number].timestamp < origin.timestamp:
                    origins[number] = origin
        by_origin: dict[Origin, list[int]] = {}
        for number in sorted(origins):
            by_origin.setdefault(origins[number], []).append(number)
        if not by_origin:
            return "No session of this project is known to have written those lines."
        shown = list(by_origin.items())[:_MOST_ORIGINS]
        parts = [_origin(origin, numbers) for origin, numbers in shown]
        if len(by_origin) > _MOST_ORIGINS:
            parts.append(f"({len(by_origin) - _MOST_ORIGINS} more: ask for fewer lines.)")
        return as_record("\n\n".join(parts))


def _masked_hits(
    history: GitHistory, query: str, limit: int, where: hits.Conditions
) -> list[hits.SearchHit]:
    """Search, and cut each passage again from the masked text: a cut could split a credential."""
    found = []
    for hit in hits.search(history, query, limit, where):
        own = history.within(history.find_namespace(hit.conversation) or None)
        mask = mask_for(own)
        title = masked_title(own, mask)
        text = title
        if hit.role != "title":
            messages = _messages(_tip_with(own, hit.entry_id), mask)
            text = next((each.text for each in messages if each.entry_id == hit.entry_id), "")
        snippet = snippet_of(text, Query(query))
        if any(matches_in(snippet, Query(query))):  # Or the match was in what is left out.
            found.append(replace(hit, title=title, snippet=snippet))
    return found


def _read(
    history: GitHistory, source: Source, name: str, around: str
) -> tuple[str, list[Message], int | None] | None:
    """Return a conversation's title, messages and the index of `around`, if it is visible."""
    summaries = dict(Catalog(history).read(SUMMARIES))
    metas = {namespace: each["meta"] for namespace, each in summaries.items()}
    choose = source.choose or list
    for namespace in choose(metas):
        its_name = relative_name(history.ref_names, summaries[namespace]["name"])
        if name in (its_name, history.ref_names.relative(namespace)):
            own = history.within(namespace or None)
            mask = mask_for(own)
            messages = list(_messages(_tip_with(own, around), mask))
            matching = (at for at, each in enumerate(messages) if each.entry_id.startswith(around))
            return masked_title(own, mask), messages, next(matching, None)
    return None


def _masked_origins(
    history: GitHistory, source: Source, file: Path, lines: range
) -> dict[int, Origin]:
    blamed: list[BlamedLine] = blamed_lines(history, file, source.choose or list)
    origins = {each.number: each.origin for each in blamed if each.origin and each.number in lines}
    names = {each.conversation for each in origins.values()}
    masks = {name: mask_for(history.inside(name)) for name in names}
    titles = {name: masked_title(history.inside(name), masks[name]) for name in names}
    masked = {
        each: masked_origin(each, masks[each.conversation], titles[each.conversation])
        for each in set(origins.values())
    }
    return {number: masked[origin] for number, origin in origins.items()}


def _tip_with(history: GitHistory, entry_id: str) -> Node:
    """Return the tip of a branch that has an entry, preferring the active one."""
    conversation = history.conversation()
    tips = [conversation.active_tip(), *conversation.branches().values()]
    having = (
        tip for tip in tips if any(each.id.startswith(entry_id) for each in tip.latest_first())
    )
    return next(having, tips[0])


def _messages(tip: Node, mask: Mask) -> Iterator[Message]:
    """Yield what was said and done, without instructions, personal context or earlier recalls."""
    context = PersonalContext()
    masked = Node(None, ())
    for node in tip.path():
        records = tuple(mask.record(context.left_out_of(each)) for each in node.records)
        masked = Node(masked, records)
    for entry, kind, tool, *_ in in_context(masked.path()):
        if kind in _SHOWN_KINDS:
            is_tool_text = kind in ("call", "result")
            text = text_of_entry(entry.type, entry.data, tool)
            if kind == "user":
                text = typed_text(entry.data)
            elif is_tool_text and has_record(text.encode()):
                text = "(recalled text)"
            yield Message(entry.id, f"{kind} {minute(entry.timestamp)}".strip(), text, is_tool_text)


def _hit(hit: hits.SearchHit) -> str:
    facts = [hit.project, minute(hit.timestamp), first_words(hit.title, 80)]
    where = f"conversation={hit.conversation!r} around={hit.entry_id}"
    return f"{where}\n{' | '.join(filter(None, facts))}\n{hit.role}: {hit.snippet}"


def _spans(numbers: list[int]) -> Iterator[str]:
    """Abbreviate sorted numbers: 1, 2, 3, 7 gives `1-3` and `7`."""
    # Consecutive numbers are all equally far from their indexes.
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        yield f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])


def _origin(origin: Origin, numbers: list[int]) -> str:
    facts = " | ".join(filter(None, [origin.model, minute(origin.timestamp)]))
    texts = {
        "Request": origin.request,
        "Plan": origin.plan,
        "Prompt": origin.prompt,
        "Reasoning": origin.reasoning,
    }
    return "\n".join(
        [
            f"Lines {', '.join(_spans(numbers))}: {facts}",
            f"conversation={origin.conversation!r} around={origin.entry}",
            *(f"{label}: {first_words(text, 600)}" for label, text in texts.items() if text),
        ]
    )


def _line_range(text: str | None) -> range:
    if not text:
        return range(1, 2**31)
    found = _LINES.fullmatch(text)
    if not found:
        raise ApeiraError("Give `lines` as one number or a range, such as 10-20.")
    first, last = found[1], found[2] or found[1]
    return range(int(first), int(last) + 1)


def _date(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text).astimezone() if text else None
    except (ValueError, OverflowError):
        raise ApeiraError("Give `since` as a date, such as 2030-01-31.") from None
