"""`apeira log --commit`."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from apeira.backend import first_words, printable
from apeira_gitstore import audit
from apeira_gitstore.audit.code_changes import is_range
from apeira_gitstore.cli.output import coloured, count, note, page, short_id, show, show_json
from apeira_gitstore.cli.store_locator import StoreLocator, opened
from apeira_gitstore.format.description import minute

_LONGEST_QUOTATION = 1500


async def show_review(
    locator: StoreLocator, revision: str, as_json: bool, as_markdown: bool
) -> None:
    async with opened(await locator.with_the_teams(Path.cwd())) as stores:
        review = await audit.review(stores, Path.cwd(), revision)
    if as_json:
        show_json(_as_json(review, is_range(revision)))
    elif not review.conversations:
        note("No recorded edit matches the lines that this adds or deletes.")
    elif as_markdown:
        show(map(printable, _markdown(review)))
    else:
        page(_text(review))


def _as_json(review: audit.Review, is_a_range: bool) -> object:
    def row(turn: audit.TurnBehind) -> dict[str, Any]:
        return {**asdict(turn.origin), "lines": turn.lines, "deleted": turn.deleted}

    if not is_a_range:
        turns = (turn for each in review.conversations for turn in each.turns)
        return sorted(map(row, turns), key=lambda each: each["timestamp"])
    listed = [
        {**asdict(each), "turns": list(map(row, each.turns))} for each in review.conversations
    ]
    return {**asdict(review), "conversations": listed}


def _text(review: audit.Review) -> Iterator[str]:
    for each in review.conversations:
        facts = [*each.models, _dollars(each.cost), minute(each.turns[0].origin.timestamp)]
        name = coloured(each.conversation, "cyan")
        title = first_words(each.title, 60)
        yield f"{name}  {coloured(title, 'bold')}  {coloured('  '.join(facts), 'dim')}"
        for turn in each.turns:
            for label, text in _quotations(turn.origin):
                if label == "Plan":
                    yield coloured(f"Plan: {first_words(text, 400)}")
                else:
                    yield coloured(f"> {first_words(text, 400)}", "green")
            entry = coloured(f"{short_id(turn.origin.entry)}  ", "yellow")
            for file, change in _changes(turn):
                yield entry + coloured(f"{first_words(file, 200)}: {change}")
        yield ""
    yield _summary(review)


def _markdown(review: audit.Review) -> Iterator[str]:
    yield from ("## Prompts behind this change", "", _summary(review))
    for each in review.conversations:
        facts = [*map(_code, each.models), _dollars(each.cost), _code(each.conversation)]
        yield from ("", f"### {_code(each.title or each.conversation)}", "", " · ".join(facts))
        for turn in each.turns:
            for label, text in _quotations(turn.origin):
                yield from ("", f"{label}:", "", *_fenced(text))
            yield ""
            yield from (f"- {_code(file)}: {change}" for file, change in _changes(turn))


def _summary(review: audit.Review) -> str:
    conversations = count(len(review.conversations), "conversation", "conversations")
    roughly = "at least" if review.unpriced_tokens else "at about"
    cost = f"{conversations}, {roughly} {_dollars(review.cost)}."
    if not review.lines:
        return cost
    lines = count(review.lines, "added line", "added lines")
    return f"Agents wrote {review.agent_lines:,} of {lines} ({review.share:.0%}). {cost}"


def _quotations(origin: audit.Origin) -> list[tuple[str, str]]:
    texts = ("Prompt", origin.request), ("Plan", origin.plan), ("Prompt", origin.prompt)
    return [(label, text) for label, text in texts if text]


def _changes(turn: audit.TurnBehind) -> Iterator[tuple[str, str]]:
    for file in sorted({*turn.lines, *turn.deleted}):
        parts = []
        if file in turn.lines:
            parts.append(count(len(turn.lines[file]), "line", "lines"))
        if file in turn.deleted:
            parts.append(f"{turn.deleted[file]:,} deleted")
        yield file, ", ".join(parts)


def _dollars(cost: float) -> str:
    return f"${cost:,.2f}"


def _code(text: str) -> str:
    """Quote a line as code, in which nothing is a link, a mention or markup."""
    line = first_words(text, 200)
    fence = _fence_for(line, 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _fenced(text: str) -> list[str]:
    if len(text) > _LONGEST_QUOTATION:
        text = f"{text[:_LONGEST_QUOTATION]}…"
    fence = _fence_for(text, 3)
    return [f"{fence}text", text.strip("\n"), fence]


def _fence_for(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(each) + 1 for each in re.findall("`+", text))])
