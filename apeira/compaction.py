"""`compact()`: when the context fills up, show the model a summary in place of old entries."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import ClassVar

from apeira.agent.agent import create_agent
from apeira.agent.plugins import Plugin, Turn, changes_nothing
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
    """Make a plugin that summarises once a request exceeds `threshold * context_length` tokens."""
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

    @changes_nothing
    def transform_entries(self, turn: Turn, entries: Sequence[AgentEntry]) -> list[AgentEntry]:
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
    if any("replacement" in each.data for each in found):  # It repeats what is needed of that.
        preamble = [each for each in preamble if each.origin not in hidden]
    visible = [each for each in entries[start:] if each.origin not in hidden]
    summaries = (
        replace(each, type="input", data=item)
        for each in filter(_is_summary, visible)
        for item in each.data.get("replacement") or [user(_PREFACE + each.data["summary"])]
    )
    return [*preamble, *summaries, *filterfalse(_is_summary, visible)]


@dataclass(frozen=True)
class Compaction(Summaries):
    """A plugin that applies summaries, and writes one when the context is nearly full."""

    runner: Runner | None
    instructions: str
    token_limit: float
    preserve_entries: int

    async def on_finish(self, turn: Turn, result: TurnResult) -> None:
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
                cut = _safe_cut(inputs, cut // 2) if isinstance(error, ContextOverflowError) else 0
                if not cut:
                    logger.warning("Compaction failed and will be tried again: %s", error)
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
    """Whether any model can read this summary. An imported one may be encrypted, with no text."""
    match each.data if each.type == "compact" else None:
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
    inside: set[int] = set()
    called_at: dict[str, int] = {}
    for index, item in enumerate(items):
        if index and from_model(item) and from_model(items[index - 1]):
            inside.add(index)
        if index and inputs[index].id == inputs[index - 1].id:
            inside.add(index)
        if kind_of(item) == "function_call":
            called_at[item["call_id"]] = index
        elif kind_of(item) == "function_call_output":
            inside.update(range(called_at.get(item["call_id"], index) + 1, index + 1))
    return next((cut for cut in range(wanted, 0, -1) if cut not in inside), 0)
