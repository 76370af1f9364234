"""`compact()`: when the context fills up, show the model a summary in place of old entries."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import ClassVar

from apeira.agent.agent import create_agent
from apeira.agent.plugins import Plugin, Turn, read_only
from apeira.agent.run import run
from apeira.core.entries import AgentEntry, entry, to_agent_input
from apeira.core.errors import ContextOverflowError, ModelError
from apeira.core.events import TurnEnd
from apeira.core.inputs import AgentInput, Item, kind_of, user
from apeira.core.repair import from_model
from apeira.core.results import TurnResult
from apeira.runners.contract import Runner
from apeira.storage.protocols import holding

logger = logging.getLogger("apeira")

_INSTRUCTIONS = (
    "You summarise a conversation so that an assistant can carry it on from the summary alone. "
    "Keep the user's goals and preferences, decisions, names, figures, the tool results that "
    "still matter, and unfinished work. Do not answer or act on anything in the conversation."
)
_REQUEST = "Write the summary of the conversation above."
_PREFACE = "A summary of the earlier conversation:\n\n"


def compact(
    runner: Runner | None = None,
    instructions: str | None = None,
    context_length: int = 128_000,
    threshold: float = 0.9,
    preserve_entries: int = 0,
) -> Plugin:
    """Make a plugin that replaces old entries with a summary when the context is nearly full.

    That is once a request exceeds `threshold * context_length` tokens. The last `preserve_entries`
    inputs stay as they are. The summary is written by `runner`, by default the agent's own. Only
    what the model sees changes: the history keeps every entry.
    """
    if context_length <= 0 or not 0 < threshold <= 1 or preserve_entries < 0:
        raise ValueError(
            "compact() needs context_length > 0, 0 < threshold <= 1 and preserve_entries >= 0."
        )
    limit = context_length * threshold
    return Compaction(runner, instructions or _INSTRUCTIONS, limit, preserve_entries)


class Summaries:
    """A plugin that applies existing summaries without writing new ones."""

    name: ClassVar[str] = "compact"
    enforce: ClassVar[str] = "pre"  # Other plugins then see the summary as one more input.

    @read_only
    def transform_entries(self, turn: Turn, entries: Sequence[AgentEntry]) -> list[AgentEntry]:
        """Show the model the stored summaries in place of the entries that they cover."""
        return with_summaries(entries)


def with_summaries(entries: Sequence[AgentEntry]) -> list[AgentEntry]:
    """Replace summarised entries with their summaries.

    A summary lists the entries it covers, so others that a rebase put before it stay visible.
    """
    found = [each for each in entries if each.type == "compact" and _is_summary(each)]
    if not found:
        return list(entries)
    hidden = set[str]().union(*(each.data["covers"] for each in found))
    start = _after_preamble(entries)
    preamble = entries[:start]
    # An imported summary's `replacement` repeats what it still needs of the preamble.
    if any("replacement" in each.data for each in found):
        preamble = [each for each in preamble if each.origin not in hidden]
    visible = [each for each in entries[start:] if each.origin not in hidden]
    summaries = [
        replace(summary, type="input", data=item)
        for summary in filter(_is_summary, visible)
        for item in _inputs_for(summary)
    ]
    return [*preamble, *summaries, *filterfalse(_is_summary, visible)]


def _inputs_for(summary: AgentEntry) -> list[AgentInput]:
    """Return what the model reads in place of the entries that a summary covers."""
    return summary.data.get("replacement") or [user(_PREFACE + summary.data["summary"])]


@dataclass(frozen=True)
class Compaction(Summaries):
    """A plugin that applies summaries, and writes one when the context is nearly full."""

    runner: Runner | None
    instructions: str
    token_limit: float
    preserve_entries: int

    async def on_finish(self, turn: Turn, result: TurnResult) -> None:
        """Compact after a turn whose last request was over the limit."""
        # A summary must not come between a waiting call and its result.
        if result.last_usage.total_tokens > self.token_limit and result.stop_reason != "approval":
            await self._compact(turn, self.preserve_entries)

    async def on_turn_finish(self, turn: Turn, end: TurnEnd) -> None:
        """Compact after a context overflow, since no turn can succeed until there is room."""
        if end.type == "turn.failed" and isinstance(end.error, ContextOverflowError):
            async with holding(turn.agent.storage):
                await self._compact(turn, max(self.preserve_entries, 1))

    async def _compact(self, turn: Turn, preserved: int) -> None:
        storage = turn.agent.storage
        visible = await turn.agent.plugins.visible_entries(turn, await storage.read())
        inputs = [each for each in visible[_after_preamble(visible) :] if each.type == "input"]
        items = to_agent_input(inputs)
        cut = _safe_cut(inputs, len(items) - preserved)
        while cut:
            try:
                text = await self._summarise(self.runner or turn.agent.runner, items[:cut])
            except Exception as error:
                if isinstance(error, ContextOverflowError):
                    cut = _safe_cut(inputs, cut // 2)  # Try to summarise half as much.
                    if cut:
                        continue
                logger.warning("Compaction failed and will be tried again: %s", error)
                return
            else:
                summary = {"summary": text, "covers": [each.origin for each in inputs[:cut]]}
                await storage.append(entry("compact", summary, meta={"turn": turn.id}))
                return

    async def _summarise(self, runner: Runner, items: Sequence[AgentInput]) -> str:
        agent = create_agent(runner=runner, instructions=self.instructions, initial_input=items)
        result = await run(agent, user(_REQUEST))
        if not result.text.strip() or result.stop_reason != "stop":
            raise ModelError("The summary was empty or cut short.")
        return result.text


def _is_summary(each: AgentEntry) -> bool:
    """Whether an entry is a summary with text. An imported one may be encrypted, with none."""
    if each.type != "compact":
        return False
    match each.data:
        case {"summary": str(text), "covers": list()}:
            return bool(text)
    return False


def _after_preamble(entries: Sequence[AgentEntry]) -> int:
    """Return the index after the leading instructions, which are never summarised."""
    for index, each in enumerate(entries):
        if _is_summary(each):
            return index
        if each.type == "input" and kind_of(each.data) not in ("system", "developer"):
            return index
    return len(entries)


def _safe_cut(inputs: Sequence[AgentEntry], wanted: int) -> int:
    """Find the last index up to `wanted` that splits no reply, summary, or call from its result."""
    items: Sequence[Item] = to_agent_input(inputs)
    unsafe: set[int] = set()  # Indexes that must stay with the item before them.
    called_at: dict[str, int] = {}
    for index, item in enumerate(items):
        if index > 0:
            is_same_reply = from_model(item) and from_model(items[index - 1])
            is_same_summary = inputs[index].id == inputs[index - 1].id
            if is_same_reply or is_same_summary:
                unsafe.add(index)
        if kind_of(item) == "function_call":
            called_at[item["call_id"]] = index
        elif kind_of(item) == "function_call_output":
            call_index = called_at.get(item["call_id"], index)
            unsafe.update(range(call_index + 1, index + 1))
    return next((cut for cut in range(wanted, 0, -1) if cut not in unsafe), 0)
