"""Rendering a history as one self-contained HTML file."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import orjson

from apeira.backend import Node, well_formed
from apeira_gitstore.audit.tips import each_node, named_tips
from apeira_gitstore.audit.turns import TurnRecord, in_context
from apeira_gitstore.format.description import is_notable, kind_of_entry, text_of_entry
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore


async def render_page(store: GitStore, progress: Progress | None = None) -> str:
    """Render every branch and all kept work as HTML, including any secrets in them."""
    title = well_formed(store.namespace or store.path.name)
    return await store.backend.run(
        lambda history: _fill_template({"title": title, **_tree(history, progress)})
    )


async def default_page_path(store: GitStore) -> Path:
    """Return a path in the store's cache, so that an erasure removes the page too."""
    return await store.backend.run(lambda history: history.repository.cache_folder / "view.html")


def data_in_page(page: str) -> str:
    """Extract the JSON that is embedded in a rendered page."""
    return page.partition('type="application/json"')[2].partition(">")[2].partition("</script>")[0]


def _tree(history: GitHistory, progress: Progress | None) -> dict[str, Any]:
    """Build the page's data. An entry's `parent` and a branch's `tip` index into `entries`."""
    tips = named_tips(history, progress)
    nodes = [node for _, node in each_node(tips)]
    contexts = {each.entry.origin: each for each in in_context(nodes)}
    entries: list[dict[str, Any]] = []
    indexes: dict[tuple[int, str, bytes], int] = {}
    ends: dict[Node | None, int] = {None: -1}
    for node in nodes:
        parent = ends[node.parent]
        for record in node.records:
            if not is_notable(record.type, data := record.value):
                continue
            index = indexes.setdefault((parent, record.id, record.data), len(entries))
            if index == len(entries):
                entry, _, tool, turn, *_ = contexts[record.origin]
                entries.append(
                    {
                        "id": record.id,
                        "parent": parent,
                        "kind": (kind := kind_of_entry(record.type, data)),
                        "text": text_of_entry(record.type, data, tool),
                        "time": record.timestamp,
                        "note": _cost(turn) if turn and kind == "assistant" else "",
                        "failed": kind == "event" or entry.meta.get("error") is True,
                    }
                )
            parent = index
        ends[node] = parent
    branches = [
        {"name": well_formed(named.name), "tip": ends[named.tip], "kept": not named.is_branch}
        for named in tips
    ]
    return {"entries": entries, "branches": branches}


def _cost(turn: TurnRecord) -> str:
    tokens = turn.usage.total_tokens and f"{turn.usage.total_tokens:,} tokens"
    seconds = turn.duration_ms and f"{turn.duration_ms / 1000:.1f} s"
    return " · ".join(str(each) for each in (turn.model, tokens, seconds) if each)


def _fill_template(data: dict[str, Any]) -> str:
    page, style, script = (
        (files(__package__) / name).read_text("utf-8")
        for name in ("page.html", "style.css", "script.js")
    )
    return Template(page).substitute(
        style=style,
        script=script,
        style_hash=_digest(style),
        script_hash=_digest(script),
        data=orjson.dumps(data).decode().replace("<", "\\u003c"),  # No text can close the tag.
    )


def _digest(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
