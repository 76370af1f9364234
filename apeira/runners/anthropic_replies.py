"""Decoding what Anthropic's models write, for the runner and for the importers."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from apeira.core.inputs import Item
from apeira.runners.anthropic_blocks import ANTHROPIC_BLOCK


def anthropic_item(block: Item) -> Item:
    """Decode one of Anthropic's content blocks, other than text, into an input.

    A tool call's `input` may be a value or its JSON text.
    """
    match block.get("type"):
        case "thinking":
            summary = [{"type": "summary_text", "text": block.get("thinking") or ""}]
            item = {"type": "reasoning", "summary": summary}
            if block.get("signature"):
                item["signature"] = block["signature"]
            return item
        case "tool_use":
            given = block.get("input") or {}
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            call = {"call_id": block.get("id"), "name": block["name"], "arguments": arguments}
            return {"type": "function_call", **call}
    return {"type": ANTHROPIC_BLOCK, "block": block}


def anthropic_signature(item: Item, meta: Mapping[str, Any]) -> Any:
    """Return the signature of stored thinking. Release 0.3's imports have it in the meta."""
    return item.get("signature") or meta.get("signature")


def anthropic_tokens(usage: Mapping[str, Any], count: Callable[[Any], int] = int) -> Counter[str]:
    """Convert Anthropic's token counts to Apeira's, whose `input_tokens` include cached input.

    `count` converts each number. Counts of zero are left out.
    """
    fresh = count(usage.get("input_tokens") or 0)
    written = count(usage.get("cache_creation_input_tokens") or 0)
    cached = count(usage.get("cache_read_input_tokens") or 0)
    output = count(usage.get("output_tokens") or 0)
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    lifetimes = usage.get("cache_creation") or {}
    tokens = Counter(
        input_tokens=fresh + written + cached,
        output_tokens=output,
        cached_tokens=cached,
        reasoning_tokens=count(thinking or 0),
        cache_write_tokens=written,
        cache_write_1h_tokens=count(lifetimes.get("ephemeral_1h_input_tokens") or 0),
        web_searches=count((usage.get("server_tool_use") or {}).get("web_search_requests") or 0),
    )
    # The totals leave out what the server did besides, such as compacting.
    for other in usage.get("iterations") or ():
        if other.get("type") != "message":
            tokens += anthropic_tokens(other, count)
    return +tokens  # Unary plus drops the zeros.
