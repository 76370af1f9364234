"""Finding secret values by their names, as in `.env`, JSON and YAML, and in cookies."""

import re
from collections.abc import Iterator

_WORDS = r"pass(?:word|wd|phrase)?|pwd|secret|token|key(?:_base)?|auth|credentials?"
_OPERATOR = (
    r"""(?:\\?["'])?(?: \[[\w*]*\])?(?: {0,30}(?::=|=>|[:=]) {0,30}|,?\s{1,40}"?value"?: )"""
)

ASSIGNMENT_HINT = rf"""(?:{_WORDS}){_OPERATOR}(?:[bu]?\\?["'][^\n]{{8}}|\S{{8}})"""
COOKIE_HINT = r"""cookie\\?["']?:|--cookie | -b """

_SECRET_WORD = re.compile(_WORDS)
_ASSIGNMENT = re.compile(
    _OPERATOR + r"""(?:[bu]?(\\?["'])(?P<quoted>(?:(?!\1)(?:[^\\\n]|\\(?!\\*n).)){6,4000})\1"""
    r"""|(?![bfru]["'])(?P<bare>[^\s"'\\`]\S{5,4000}))"""
)
# An unquoted value ends with its line, with a string around it, or at the next field of a list.
_END_OF_VALUE = re.compile(r"""\\+[nrt]|\\*["'`](?:[,;)\]}]|$)|,["']|[;,\\]+$""")
_NEXT_FIELD = re.compile(r"[;&,][A-Za-z_][\w.-]*=|;(?:User|Data|Initial)$")
_COOKIES = re.compile(rf"""(?i:{COOKIE_HINT}) ?\\?["']?([^\n"'\\]{{16,8000}})""")
_SESSION_COOKIE = re.compile(r"(?i:sess|sid|auth|token|jwt|remember|login)[\w.-]*=([^\s;]{16,})")
_FIRST_PART = re.compile(r"""[^\s"'\\;,`]*""")
_NAME_BEFORE = re.compile(r"[\w.-]{0,40}\Z", re.ASCII)
_PUBLIC_NAME = re.compile(
    r"(?:pub(?:lic|lishable)?|site|cache|idempotency|primary|foreign|sort|partition|object|row|s3"
    r"|dedupe?|page|next|continuation|cursor|sync|resume|host|by|com)[_.-]?(?:key|token|pass)$"
)
_PASSWORD_NAME = re.compile(r"(?:pass(?:word|wd|phrase)?|pwd|secret(?:_?key)?)$")
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+\W*|[$(\[{].*")
_PATH_OR_ADDRESS = re.compile(r"[~.]{0,2}(?:/[\w.-]+)+/?|.*://.*")
_IDENTIFIER = re.compile(r"(?:[^\W\d]|[.:/-])+\W*")
_SECRET_VARIABLE = re.compile(r"[a-z\d](?:Secret|Password|Passwd|Key|Token|Hash)$")
_HASH_OR_UUID = re.compile(r"[0-9a-f-]+")


def assigned_secrets(text: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and text of each secret-looking value under a name such as `api_key`."""
    lower = text.encode("ascii", "replace").decode().lower()  # It keeps the offsets.
    for word in _SECRET_WORD.finditer(lower):
        if assignment := _ASSIGNMENT.match(text, word.end()):
            before = _NAME_BEFORE.findall(text[max(0, word.start() - 40) : word.start()])[0]
            start = word.start() - len(before)
            is_in_a_list = text[start - 1 : start] in (";", "&", "?", ",")
            value = _secret_value(text[start : word.end()], assignment, is_in_a_list)
            if value:
                kind = "a password" if word[0].startswith("p") else "a secret value"
                yield kind, value


def session_cookies(text: str) -> Iterator[str]:
    for cookies in _COOKIES.findall(text):
        yield from filter(_is_random, _SESSION_COOKIE.findall(cookies))


def _secret_value(name: str, assignment: re.Match[str], is_in_a_list: bool) -> str | None:
    """Return the whole of an assigned value, if it looks secret."""
    text = assignment.string
    group = "quoted" if assignment["quoted"] else "bare"
    value = assignment[group]
    operator = text[assignment.start() : assignment.start(group)]
    is_variable = name.isupper() and " " not in operator  # As in `.env`, so it is not code.
    name = name.lower()
    if group == "bare":
        value = _END_OF_VALUE.split(value, maxsplit=1)[0]
        if is_in_a_list or not is_variable:
            value = _NEXT_FIELD.split(value, maxsplit=1)[0]
    is_password = bool(_PASSWORD_NAME.search(name))
    first_part = _FIRST_PART.findall(value)[0]
    if " " in value:
        is_secret = is_password and (is_variable or _is_random(first_part))
        is_secret = is_secret and _looks_secret(name, value, is_literal=True)
    elif group == "quoted" or is_variable:
        is_secret = _looks_secret(name, value, is_literal=True)
    elif not is_in_a_list and _is_code(first_part, assignment[group]):
        is_secret = False
    else:
        # Punctuation may begin more code. It is part of a password that fills its line.
        ends_line = text[assignment.end() : assignment.end() + 1] in ("", "\n", "\r")
        is_whole = is_password and ends_line and any(map(str.isdigit, value))
        is_secret = _looks_secret(name, value if is_whole else first_part, is_literal=False)
    return value if is_secret else None


def _is_code(first_part: str, whole: str) -> bool:
    """Whether an unquoted value is a variable: named like `dbPassword`, or followed by code."""
    name = first_part.rstrip(")")
    if _is_random(name) or not all(map(str.isidentifier, name.split("."))):
        return False
    is_followed = whole.removeprefix(name) in (",", ";", ")", ");", "),")
    return is_followed or "." in name or bool(_SECRET_VARIABLE.search(name))


def _looks_secret(name: str, value: str, is_literal: bool) -> bool:
    """Whether a named value looks secret. `is_literal` means quoted or in `.env`, so not code."""
    if _PUBLIC_NAME.search(name) or (name == "key" and _HASH_OR_UUID.fullmatch(value)):
        return False
    if _PATH_OR_ADDRESS.fullmatch(value) or (not is_literal and _CODE.fullmatch(value)):
        return False
    if not _PASSWORD_NAME.search(name):
        return len(value) >= 16 and _is_random(value)
    if len(value) < 8:
        return False
    if _is_random(value):
        return True
    # People choose passwords, so any will do that does not read as a name or a label.
    if _IDENTIFIER.fullmatch(value):
        return is_literal and len(value) >= 16 and not _SECRET_WORD.search(value.lower())
    return is_literal or not value.isidentifier() or "_" not in value


def _is_random(value: str) -> bool:
    """Whether a value has a long run of letters and digits that does not split into words."""
    runs = re.findall(r"[A-Za-z0-9+/]{12,}", value)
    return any(len(run) < 3.5 * len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)) for run in runs)
