"""Rendering text as HTML. Users' text stays text: no raw HTML, script links or remote images."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[\w+/=]*", re.ASCII)
_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_MAY_BE_MARKDOWN = re.compile(r"[*_`#|\[<>~\\]|^\s*([-+=]|\d+[.)])|^ {4}", re.MULTILINE)
_LINE_END = re.compile(r"\r\n?|\n")
_LONGEST_FORMATTED = 50_000  # Some lexers and diffs take quadratic time.
_DEEPEST = 40
_LONGEST_PARSED = 200_000
_FORMATTER = HtmlFormatter[str](nowrap=True)
_DIFF_TAGS = {"+": "ins", "-": "del"}


def markdown(text: str) -> str | None:
    """Render Markdown, or return `None` for a text that can be shown as it is."""
    if len(text) > _LONGEST_PARSED or not _MAY_BE_MARKDOWN.search(text):
        return None
    parser = _parser()
    tokens = parser.parse(text)
    if any(each.level >= _DEEPEST - 1 for each in tokens):  # The parser drops what is deeper.
        return None
    return str(parser.renderer.render(tokens, parser.options, {}))


def prompt(text: str) -> str | None:
    """Render a prompt's code fences, or return `None` if it has none. The rest stays as typed."""
    if len(text) > _LONGEST_PARSED or not ("```" in text or "~~~" in text):
        return None
    lines, parts, done = _LINE_END.split(text), [], 0
    for token in _fence_parser().parse(text):
        if token.type == "fence" and token.map:
            start, end = token.map
            language = token.info.strip().partition(" ")[0]
            parts += [_as_typed(lines[done:start]), code(token.content, language)]
            done = end
    if not parts:
        return None
    return "".join([*parts, _as_typed(lines[done:])])


def images_in(content: object) -> list[str]:
    """List the images that a message or a result holds itself, as `data:` addresses."""
    if not isinstance(content, list):
        return []
    urls = (str(each.get("image_url")) for each in content if isinstance(each, dict))
    return [url for url in urls if _IMAGE.fullmatch(url)]


def code(text: str, language: str = "") -> str:
    return f"<pre><code>{_highlighted(text, language, '') or escape(text)}</code></pre>"


def change(old: str, new: str) -> str:
    """Render the replacement of one text with another as a diff."""
    return diff(_changed_lines(old, new))


def diff(lines: Iterable[str]) -> str:
    rows = []
    for line in lines:
        tag = _DIFF_TAGS.get(line[:1], "span")
        rows.append(f"<{tag}>{escape(line)}\n</{tag}>")
    return f'<pre class="diff"><code>{"".join(rows)}</code></pre>'


def _as_typed(lines: list[str]) -> str:
    text = "\n".join(lines).strip("\n")
    return f'<p class="plain">{escape(text)}</p>' if text else ""


def _changed_lines(old: str, new: str) -> Iterator[str]:
    before, after = old.split("\n"), new.split("\n")
    is_short = len(old) + len(new) <= _LONGEST_FORMATTED
    whole = [("replace", 0, len(before), 0, len(after))]
    steps = difflib.SequenceMatcher(None, before, after).get_opcodes() if is_short else whole
    for action, old_start, old_end, new_start, new_end in steps:
        if action == "equal":
            yield from (f" {line}" for line in before[old_start:old_end])
        else:
            yield from (f"-{line}" for line in before[old_start:old_end])
            yield from (f"+{line}" for line in after[new_start:new_end])


def _highlighted(text: str, language: str, attributes: str) -> str:
    lexer = _lexer(language) if language and len(text) <= _LONGEST_FORMATTED else None
    return highlight(text, lexer, _FORMATTER) if lexer else ""


@lru_cache(maxsize=256)
def _lexer(language: str) -> Lexer | None:
    with suppress(ClassNotFound):
        return get_lexer_by_name(language, stripnl=False)
    return None


@cache
def _fence_parser() -> MarkdownIt:
    return MarkdownIt("zero").enable("fence")


@cache
def _parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "highlight": _highlighted, "maxNesting": _DEEPEST}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    parser.disable("entity")  # What was written as `&lt;` is shown so.
    parser.validateLink = lambda url: bool(_LINK.match(url) or _IMAGE.fullmatch(url))  # type: ignore[method-assign]
    parser.core.ruler.push("code_is_no_emphasis", _undo_emphasis_in_code)
    parser.add_render_rule("image", _image)
    for name in ("th_open", "td_open"):
        parser.add_render_rule(name, _cell)
    return parser


def _undo_emphasis_in_code(state: StateCore) -> None:
    """Put back the marks of `__init__` and `2*3*4`, which are seldom meant as emphasis."""
    for block in state.tokens:
        opened: list[tuple[Token, bool]] = []
        last_character = ""
        for token in block.children or ():
            if token.type in ("em_open", "strong_open"):
                is_in_a_word = last_character.isascii() and last_character.isalnum()
                opened.append((token, token.markup == "__" or is_in_a_word))
            elif token.type in ("em_close", "strong_close"):
                opening, is_code = opened.pop()
                if is_code:
                    for each in (opening, token):
                        each.type, each.content = "text", each.markup
            last_character = token.content[-1:]


def _image(renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    url, words = escape(str(tokens[at].attrs["src"])), escape(tokens[at].content)
    if _IMAGE.fullmatch(url):
        return f'<img src="{url}" alt="{words}">'
    return f'<a href="{url}">[image: {words or url}]</a>'


def _cell(renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    """Open a table's cell without a `style`, which the page's policy forbids."""
    side = str(tokens[at].attrs.get("style", "left")).rpartition(":")[2]
    return f'<{tokens[at].tag} class="{side}">'
