"""Putting the page together from its markup, style and scripts. Blocking I/O."""

import base64
import hashlib
import json
import re
from importlib.resources import files
from string import Template

from apeira.backend import well_formed
from apeira_gitstore.store.git_store import GitStore

PAGE_END = b"<span hidden></span>\n</body>\n</html>\n"
"""The script takes an element of data to be whole once another element follows it."""

_SCRIPTS = (
    *("dom", "formats", "words", "address", "places", "file_source", "live_source", "branches"),
    *("bodies", "entries", "heading", "conversation", "filters", "results", "sidebar"),
    *("charts", "overview", "keyboard", "main"),
)
_BREAKS_OUT = re.compile(rb"(?i)<(?=/?script|!--)")


def page_start(store_title: str, *, is_live: bool, is_part: bool = False) -> bytes:
    """Return the page up to its data, which only a file has."""
    style = _static("style.css")
    script = "\n".join(['"use strict";', *(_static(f"{name}.js") for name in _SCRIPTS)])
    settings = {"title": store_title, "isLive": is_live, "isPart": is_part}
    page = Template(_static("page.html")).substitute(
        style=style,
        script=script,
        style_hash=_digest(style),
        script_hash=_digest(script),
        connect="'self'" if is_live else "'none'",
        settings=json_element("settings", settings).decode(),
    )
    return page.encode()


def title_of(store: GitStore) -> str:
    return store.namespace or store.path.name


def as_json(data: object) -> bytes:
    return well_formed(json.dumps(data, ensure_ascii=False, separators=(",", ":"))).encode()


def json_element(id: str, data: object) -> bytes:
    # No text can close the element, or open a comment in it.
    safe = _BREAKS_OUT.sub(rb"\\u003c", as_json(data))
    return b'<script id="%b" type="application/json">%b</script>\n' % (id.encode(), safe)


def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
