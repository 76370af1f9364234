"""Rendering a store as one self-contained HTML file.

The script comes before the conversations, each of which is JSON of its own, so that a browser shows
the first while it is still reading the others.
"""

import base64
import hashlib
import json
import re
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from apeira import SessionError
from apeira.backend import nodes_of, well_formed
from apeira_gitstore.audit.conversations import ConversationSummary, summarise
from apeira_gitstore.audit.tips import NamedTip, named_tips
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.summaries import SUMMARIES
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.format.copies import converted
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress, counted
from apeira_gitstore.store.git_store import GitStore

_SCRIPTS = ("data.js", "messages.js", "conversation.js", "sidebar.js", "main.js")
_DEFAULT_NAME = "view.html"


class Page(NamedTuple):
    """`text` has the entries as they are stored, in which to look for credentials."""

    html: str
    text: str


class Part(NamedTuple):
    """One conversation's branches, or one of them, without its kept work or its subagents.

    `personal` takes personal context out of it.
    """

    namespace: str
    branch: str | None = None
    personal: PersonalContext | None = None

    def has(self, named: NamedTip) -> bool:
        is_chosen = self.branch in (None, named.name.rpartition("/")[2])
        return named.is_branch and named.namespace == self.namespace and is_chosen


async def render_page(store: GitStore, progress: Progress | None = None) -> str:
    """Render every branch and all kept work as HTML, including any secrets in them."""
    return (await build_page(store, progress)).html


async def build_page(
    store: GitStore, progress: Progress | None = None, part: Part | None = None
) -> Page:
    title = "" if part else store.namespace or store.path.name
    return await store.backend.run(lambda history: _page(history, title, part, progress))


async def write_default_page(
    store: GitStore, progress: Progress | None = None, part: Part | None = None
) -> tuple[Path, Page]:
    """Write the page into the store's cache, so that an erasure removes it too."""
    cache = await store.backend.run(GitHistory.cache_files)
    page = await build_page(store, progress, part)
    if not await store.backend.run(lambda _: cache.write(_DEFAULT_NAME, page[0].encode(), 0o600)):
        raise SessionError("busy", "An erasure is under way. See `apeira erasures`, and try again.")
    return cache.folder / _DEFAULT_NAME, page


def _page(history: GitHistory, title: str, part: Part | None, progress: Progress | None) -> Page:
    from apeira_gitstore.viewer.conversation_data import conversation_data  # Slow to import.

    tips = [named for named in named_tips(history) if not part or part.has(named)]
    if part and part.personal:
        copies = converted((named.tip for named in tips), part.personal.left_out_of)
        tips = [named._replace(tip=copies[named.tip]) for named in tips]
    groups = defaultdict[str, list[NamedTip]](list)
    for named in tips:
        groups[named.namespace].append(named)
    stored = dict(Catalog(history).read(SUMMARIES, sorted(map(history.ref_names.absolute, groups))))
    latest_first = sorted(summarise(history, stored), key=lambda each: -each.updated)
    summaries = {each.namespace: each for each in latest_first}
    index, blocks = [], list[str]()
    for namespace in counted([*dict.fromkeys([*summaries, *groups])], progress):
        summary = summaries.get(namespace)
        active = {each.branch for each in summary.branches if each.is_active} if summary else ()
        data = conversation_data(sorted(groups[namespace], key=lambda e: e.name not in active))
        troubles = sum(each.get("trouble") not in (None, "error") for each in data["entries"])
        index.append(_row(namespace, summary) | {"troubles": troubles})
        blocks.append(_json_element(f"c{len(blocks)}", data))
    records = (record for node in nodes_of(named.tip for named in tips) for record in node.records)
    text = b"\n".join(each.data + b"\n" + each.meta for each in records).decode()
    listing = _json_element("index", {"title": title, "conversations": index})
    return Page(_fill_template(listing, "\n".join(blocks)), f"{listing}\n{text}")


def _row(namespace: str, summary: ConversationSummary | None) -> dict[str, Any]:
    if summary is None:
        return {"name": name_of(namespace), "title": "Deleted branches", "time": 0}
    about = {key: getattr(summary, key) for key in ("title", "source", "project", "parent")}
    return {"name": name_of(namespace), "time": summary.updated, **about}


def _json_element(id: str, data: object) -> str:
    text = well_formed(json.dumps(data, ensure_ascii=False, separators=(",", ":")))
    # No text can close the element, or open a comment in it.
    safe = re.sub(r"(?i)<(?=/?script|!--)", r"\\u003c", text)
    return f'<script id="{id}" type="application/json">{safe}</script>'


def _fill_template(index: str, conversations: str) -> str:
    page, style, *scripts = (
        (files(__package__) / name).read_text("utf-8")
        for name in ("page.html", "style.css", *_SCRIPTS)
    )
    script = "\n".join(['"use strict";', *scripts])
    return Template(page).substitute(
        style=style,
        script=script,
        style_hash=_digest(style),
        script_hash=_digest(script),
        index=index,
        conversations=conversations,
    )


def _digest(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
