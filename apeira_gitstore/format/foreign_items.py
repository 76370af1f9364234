"""Reading the items that only one program has, where they are text that any model can be given."""

from dataclasses import replace

from apeira import AgentEntry
from apeira.backend import text_of
from apeira_gitstore.format import injected, items

CODEX_ITEM = "codex/item"


def as_portable(entry: AgentEntry) -> AgentEntry:
    """Turn what one Codex agent has told another into a message. Leave other entries alone."""
    if entry.type != CODEX_ITEM:
        return entry
    match entry.data:
        case {"type": "agent_message", "content": content}:
            if text := text_of(content):
                message = items.message("user", [items.text_part(text)])
                meta = {**entry.meta, injected.KEY: True}
                return replace(entry, type="input", data=message, meta=meta)
    return entry
