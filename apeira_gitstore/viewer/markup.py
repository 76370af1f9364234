"""Rendering entries as HTML. Users' text stays text: no raw HTML, script links or remote images."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from apeira.backend import Item, parse_json, text_of

_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[\w+/=]*", re.ASCII)
_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_MAY_BE_MARKDOWN = re.compile(r"[*_`#|\[<>~\\]|^\s*([-+=]|\d+[.)])|^ {4}", re.MULTILINE)
_LONGEST_FORMATTED = 50_000  # Some lexers and diffs take quadratic time.
_FORMATTER = HtmlFormatter[str](nowrap=True)


def markdown(text: str) -> str | None:
    """Render Markdown, or return `None` for a text that can be shown as it is."""
    if len(text) > 4 * _LONGEST_FORMATTED or not _MAY_BE_MARKDOWN.search(text):
        return None
    return str(_parser().render(text))


def images_in(content: object) -> list[str]:
    parts = content if isinstance(content, list) else ()
    urls = (str(each.get("image_url")) for each in parts if isinstance(each, dict))
    return [url for url in urls if _IMAGE.fullmatch(url)]


def call(item: Item) -> str:
    """Lay out a call's arguments, with an edit as a diff."""
    try:
        return _arguments(dict(parse_json(item["arguments"])))
    except (ValueError, TypeError, RecursionError):
        return _code(item["arguments"])


def readable_output(output: object) -> str:
    """Return a tool's text, and JSON indented and without its escapes."""
    text = text_of(output)
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return _as_text(parse_json(text))
    return text


def _arguments(arguments: dict[str, Any]) -> str:
    rows = []
    for old, new in (("old_string", "new_string"), ("oldText", "newText")):
        if isinstance(arguments.get(old), str) and isinstance(arguments.get(new), str):
            arguments["change"] = _Html(_diff(_changes(arguments.pop(old), arguments.pop(new))))
    extension = str(arguments.get("file_path") or arguments.get("path")).rpartition(".")[2]
    languages = {"content": extension, "command": "bash", "cmd": "bash"}
    for key, value in arguments.items():
        if isinstance(value, _Html):
            shown: str = value
        elif key == "edits" and isinstance(value, list) and all(isinstance(e, dict) for e in value):
            shown = "".join(map(_arguments, value))
        elif (text := _as_text(value)).startswith("*** Begin Patch"):
            shown = _diff(text.split("\n"))
        else:
            is_code = "\n" in text or key in languages
            shown = _code(text, languages.get(key, "")) if is_code else escape(text)
        rows.append(f"<dt>{escape(str(key))}</dt><dd>{shown}</dd>")
    return f"<dl>{''.join(rows)}</dl>"


class _Html(str):
    """Text that is markup already."""


def _changes(old: str, new: str) -> Iterator[str]:
    before, after = old.split("\n"), new.split("\n")
    is_short = len(old) + len(new) <= _LONGEST_FORMATTED
    whole = [("replace", 0, len(before), 0, len(after))]
    steps = difflib.SequenceMatcher(None, before, after).get_opcodes() if is_short else whole
    for action, a, a_end, b, b_end in steps:
        yield from (f"{' ' if action == 'equal' else '-'}{line}" for line in before[a:a_end])
        yield from (f"+{line}" for line in after[b:b_end] if action != "equal")


def _diff(lines: Iterable[str]) -> str:
    tagged = (({"+": "ins", "-": "del"}.get(line[:1], "span"), escape(line)) for line in lines)
    rows = "".join(f"<{tag}>{line}\n</{tag}>" for tag, line in tagged)
    return f'<pre class="diff"><code>{rows}</code></pre>'


def _code(text: str, language: str = "") -> str:
    return f"<pre><code>{_highlighted(text, language, '') or escape(text)}</code></pre>"


def _highlighted(code: str, language: str, attributes: str) -> str:
    lexer = _lexer(language) if language and len(code) <= _LONGEST_FORMATTED else None
    return highlight(code, lexer, _FORMATTER) if lexer else ""


@lru_cache(maxsize=256)
def _lexer(language: str) -> Lexer | None:
    with suppress(ClassNotFound):
        return get_lexer_by_name(language, stripnl=False)
    return None


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


@cache
def _parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "highlight": _highlighted}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    parser.disable("entity")  # What was written as `&lt;` is shown so.
    parser.validateLink = lambda url: bool(_LINK.match(url) or _IMAGE.fullmatch(url))  # type: ignore[method-assign]
    parser.add_render_rule("image", _image)
    for name in ("th_open", "td_open"):
        parser.add_render_rule(name, _cell)
    return parser


def _image(renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    url, words = escape(str(tokens[at].attrs["src"])), escape(tokens[at].content)
    if _IMAGE.fullmatch(url):
        return f'<img src="{url}" alt="{words}">'
    return f'<a href="{url}">[image: {words or url}]</a>'


def _cell(renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    """Open a table's cell without a `style`, which the page's policy forbids."""
    side = str(tokens[at].attrs.get("style", "left")).rpartition(":")[2]
    return f'<{tokens[at].tag} class="{side}">'
