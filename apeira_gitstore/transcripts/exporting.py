"""Exporting conversations in formats that other programs read."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Literal

import orjson

from apeira import AgentEntry, SessionError
from apeira.backend import (
    Item,
    chat_messages,
    first_words,
    is_hiding,
    kind_of,
    printable,
    repair,
    resolve,
    rules,
    without_hidden,
)
from apeira_gitstore.audit.selection import Detail, tip_at
from apeira_gitstore.audit.tips import NamedTip, named_tips
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.format.copies import converted
from apeira_gitstore.format.description import is_notable
from apeira_gitstore.format.foreign_items import as_portable
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.turns import in_context
from apeira_gitstore.sources import apeira_log
from apeira_gitstore.sources.common.conversation import Infos, present
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.transcripts import trajectories

Format = Literal["openai", "apeira", "markdown", "atif"]

logger = logging.getLogger("apeira")

_PROSE = ("user", "assistant", "system", "developer", "context", "reasoning", "compact")
_PORTABLE = ("user", "assistant", "system", "developer", "function_call", "function_call_output")


async def export(
    store: GitStore,
    format: Format,
    target: str | None = None,
    everything: bool = False,
    personal: PersonalContext | None = None,
) -> bytes:
    """Export the head, a target or every branch. The `apeira` format defaults to every branch.

    `personal` takes personal context out.
    """
    convert = personal.left_out_of if personal else lambda record: record
    if format == "apeira":
        await store.backend.run(GitHistory.check_is_a_store)
        selection, infos = await store.backend.run(partial(_selection, target=target))
        return await apeira_log.write(selection, infos, convert)

    def work(history: GitHistory) -> bytes:
        if everything:
            tips = [each for each in named_tips(history) if each.is_branch]
        else:
            tips = [tip_at(history, target)]
        if format == "atif":
            return trajectories.export(history, tips, convert, as_lines=everything)
        copies = converted((each.tip for each in tips), convert)
        tips = [each._replace(tip=copies[each.tip]) for each in tips]
        if format == "markdown":
            pages = (
                _markdown(e.name, [Detail.of(t, e.name) for t in in_context(e.tip.path())])
                for e in tips
            )
            return "\n".join(pages).encode(errors="replace")
        return _examples(tips)

    return await store.backend.run(work)


def _selection(history: GitHistory, target: str | None) -> tuple[rules.Selection, Infos]:
    """Choose the branches for a log, with the title and metadata of their conversations."""
    view = history.view()
    here = rules.starting_position(view, None) or view.root
    if target is None:
        selection = rules.select(view, here, "all", None, None)
    else:
        selection = rules.select(view, resolve(view, here, target), "active", None, None)
    infos = {}
    for name in selection.branches:
        info = view.conversation.owner_of(name)[0].info
        if info.title is not None or info.meta:
            infos[name.rpartition("/")[0]] = present(title=info.title, meta=info.meta)
    return selection, infos


def _examples(tips: list[NamedTip]) -> bytes:
    """Write a line in OpenAI's chat format for each branch that has a reply."""
    examples = list(filter(None, (_example(each.tip.entries()) for each in tips)))
    if not examples:
        raise SessionError(
            "not_found", "There is no assistant reply to export. Name a target, or pass --all."
        )
    if len(examples) < len(tips):
        unanswered = len(tips) - len(examples)
        logger.warning("Branches that were left out because they have no reply: %d", unanswered)
    return b"".join(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in examples)


def _example(entries: list[AgentEntry]) -> dict[str, Any] | None:
    """Build a fine-tuning example: it has no reasoning, and ends with an assistant message."""
    messages = list(_messages([*map(as_portable, without_hidden(entries))]))
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if not messages:
        return None
    settings = next(
        (e.data for e in entries if e.type == "import/settings" and isinstance(e.data, dict)), {}
    )
    setups = [each.meta["setup"] for each in entries if isinstance(each.meta.get("setup"), dict)]
    instructions = setups[-1].get("instructions") if setups else None
    if instructions:
        messages.insert(0, {"role": "system", "content": instructions})
    tools = {tool["name"]: tool for setup in setups for tool in setup.get("tools", ())}
    older = settings.pop("functions", None) or ()  # Legacy; exported as `tools`.
    tools |= {each.get("name"): each for each in older if isinstance(each, dict)}
    described = {"tools": [{"type": "function", "function": each} for each in tools.values()]}
    return {"messages": messages, **settings, **(described if tools else {})}


def _messages(entries: list[AgentEntry]) -> Iterator[dict[str, Any]]:
    """Convert entries to chat messages, restoring an imported message's `name` and `weight`."""
    inputs = [each for each in entries if each.type == "input" and kind_of(each.data) in _PORTABLE]
    sources = {each.id: each.meta.get("source") for each in inputs}

    def extras(item: Item) -> dict[str, Any]:
        source = sources.get(item.get("id", ""))
        if not isinstance(source, dict) or kind_of(item) == "function_call_output":
            return {}
        return {key: source[key] for key in ("name", "weight") if key in source}

    items: Sequence[Item] = repair({**each.data, "id": each.id} for each in inputs)
    for extra, run in groupby(items, extras):
        yield from (message | extra for message in chat_messages(list(run)))


def _markdown(title: str, details: list[Detail]) -> str:
    blocks = [f"# `{first_words(title, 200).replace('`', '')}`"]
    by_id = {each.entry.id: each for each in details}
    for each in (by_id[entry.id] for entry in without_hidden([e.entry for e in details])):
        if not is_hiding(each.entry.type) and is_notable(each.entry.type, each.entry.data):
            blocks += (f"## {each.kind.capitalize()}", "\n".join(_quoted(each)))
    return "\n\n".join(blocks) + "\n"


def _quoted(detail: Detail) -> Iterator[str]:
    """Quote or fence a text, so it cannot pose as another speaker, run HTML or load an image."""
    from markdown_it import MarkdownIt  # Slow to import.

    text = printable(detail.text)
    quote = [f"> {line}".rstrip() for line in text.split("\n")]
    blocks = MarkdownIt().parse("\n".join(quote))
    kinds = {token.type for block in blocks for token in (block, *(block.children or ()))}
    if detail.kind in _PROSE and not kinds & {"html_block", "html_inline", "image"}:
        yield from quote
    else:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        yield from (fence, text, fence)
