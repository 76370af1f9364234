"""Turning the citation markers in ChatGPT's answers into the links that its page shows."""

import re
from collections.abc import Iterator
from typing import Any

_MARKER = re.compile("\ue200[^\ue200\ue201]*\ue201|【\\d+(?::\\d+)?†[^【】]*】")
_SPAN_MARKS = re.compile("[\ue203\ue204\ue206]")
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"')


def with_links(text: str, metadata: dict[str, Any]) -> str:
    """Replace each marker with what the message's metadata says it stands for."""
    if text.isascii():
        return text
    shown = dict(_shown_for(text, metadata))

    def replacement(marker: re.Match[str]) -> str:
        entity = _ENTITY.match(marker[0])
        found = shown.get(marker[0]) or (entity[1] if entity else "")
        follows_a_word = text[marker.start() - 1 : marker.start()].strip()
        return " " + found if found.startswith("([") and follows_a_word else found

    return _SPAN_MARKS.sub("", _MARKER.sub(replacement, text))


def _shown_for(text: str, metadata: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for each in metadata.get("citations") or ():
        # The offsets count UTF-16 units, so an emoji puts the marker a little earlier.
        offset = each.get("start_ix") or 0
        before = text.encode("utf-16-le", "surrogatepass")[: 2 * offset]
        start = len(before.decode("utf-16-le", "surrogatepass"))
        marker = _MARKER.match(text, start) or _MARKER.match(text, offset)
        if marker:
            yield marker[0], _links([each.get("metadata") or {}])
    for each in metadata.get("content_references") or ():
        shown = each.get("alt") or _links(each.get("items") or [each])
        if shown:
            yield str(each.get("matched_text")), str(shown)


def _links(pages: list[dict[str, Any]]) -> str:
    links = [_link(page) for page in pages if page.get("url") or page.get("name")]
    return f"({', '.join(links)})" if links else ""


def _link(page: dict[str, Any]) -> str:
    title = re.sub(r"([\[\]\\])", r"\\\1", str(page.get("title") or page.get("name") or "source"))
    url = str(page.get("url") or "").replace(" ", "%20").replace("(", "%28").replace(")", "%29")
    return f"[{title}]({url})" if url else f"[{title}]"
