"""Finding credentials in text: Kingfisher knows the providers' forms, and we add what it misses.

Only Kingfisher's offline scanner is used. Its `Validator` would send a credential to its provider.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner


class Credential(NamedTuple):
    """A credential found in a text. `text` is its exact spelling there, for redaction."""

    kind: str
    text: str


_TOKENS = {
    "an Anthropic key": r"sk-ant-[a-z]+\d\d-[\w-]{20,}",
    "an OpenAI key": r"sk-(?:(?:proj|svcacct|admin|None)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    "a Stripe webhook secret": r"whsec_[A-Za-z0-9+/]{24,}=*",
    "a Google OAuth credential": r"(?:GOCSPX-|ya29\.|1//0|AQ\.Ab)[\w-]{24,}",
    "a JSON Web Token": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    "an AWS key": r"(?:AKIA|ASIA)[0-9A-Z]{16}(?![\w+/])",
}
# A token does not begin inside a longer run of letters, such as base64. An escape may precede it.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"
_IN_CONTEXT = {
    "a private key": (
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"[\s\S]{0,200}?(?![0-9a-f]{40})([A-Za-z0-9+/]{40}[A-Za-z0-9+/=\s\\]*)"
    ),
    "a password in a URL": r":\\?/\\?/[^\s/:\"'<>]{0,200}:([^\s/\"'<>]{1,200})@[\w\[]",
    "a password in .netrc": (
        r"(?:machine\s+\S{1,200}|default)\s+login\s+\S{1,200}\s+password\s+(\S{6,200})"
    ),
    "an Authorization header": (
        r"uthorization[\"'\\\]]{0,3}\s?[:=,]\s?[\"'\\]{0,3}(?i:bearer|basic|token|apikey) "
        r"((?=[\w.~+/-]*[\dA-Z])[\w.~+/-]{12,}=*)"
    ),
}
_RULES = {
    **{kind: re.compile(f"{_START}({form})", re.ASCII) for kind, form in _TOKENS.items()},
    **{kind: re.compile(form, re.ASCII) for kind, form in _IN_CONTEXT.items()},
}
_TOKEN_HINTS = ("sk-", "whsec_", "GOCSPX-", "ya29.", "1//0", "AQ.Ab", ".eyJ", "AKIA", "ASIA")

_SECRET_WORD = re.compile(
    r"pass(?:word|wd|phrase)?|pwd|secret|token|key(?:_base)?|auth|credentials?"
)
_VALUE_AFTER_NAME = re.compile(
    r"""(?:\\?["'])?(?:\ \[[\w*]*\])?                     # The end of the name, or a prompt.
    (?:\ {0,30}(?::=|=>|[:=])\ {0,30}|,?\s{1,40}"?value"?:\ )
    (?:\\?(["'])(?P<quoted>[^\s"'\\]{6,4000})\\?\1|(?P<bare>[^\s"'\\;,`]{6,4000}))""",
    re.VERBOSE,
)
_NAME_BEFORE = re.compile(r"[\w.-]{0,40}\Z", re.ASCII)
_PUBLIC_NAME = re.compile(
    r"(?:pub(?:lic|lishable)?|site|cache|idempotency|primary|foreign|sort|partition|object|row|s3"
    r"|dedupe?|page|next|continuation|cursor|sync|resume|host|by|com)[_.-]?(?:key|token|pass)$"
)
_PASSWORD_NAME = re.compile(r"(?:pass(?:word|wd|phrase)?|pwd|secret(?:_?key)?)$")
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+\W*|[$(\[{].*")
_PATH_OR_ADDRESS = re.compile(r"[~.]{0,2}(?:/[\w.-]+)+/?|.*://.*")
_IDENTIFIER = re.compile(r"[A-Za-z_.:/-]+\W*")
_HASH_OR_UUID = re.compile(r"[0-9a-f-]+")
_COLOUR = r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033)\[[\d;]*[A-Za-z]"
_PLACEHOLDER = re.compile(
    r"\$\{.*|\$[A-Z_]+|\{.*\}|\[.*\]|<.*|%s|%\(.*|\*+|x+|.*(?:\.\.\.|…|\*\*\*|\[redacted).*"
    r"|\d{2,5}(?:[,;]|[?#].*=).*"  # A URL's port, with an `@` later in its query.
    r"|(?i:\$?(?:my|db|the|top|super)?[_-]?(?:pass(?:word|wd)?|pwd|secret|postgres|mysql|redis"
    r"|root|admin|guest|user|test|minioadmin|mysecretpassword)[_-]?(?:1|123|1234)?)"
    r"|(?is:.{0,20}(?:example|x{8}|your[_-]|change[_-]?(?:me|it|this)|replace[_-]?(?:me|with)"
    r"|placeholder|dummy).*)"
)


def credentials_in(text: str, patterns: Iterable[re.Pattern[str]] = ()) -> list[Credential]:
    """Find each credential in a text once, skipping placeholders. `patterns` are the user's own."""
    found: dict[str, str] = {}
    # A terminal's colour code may stand before a token, or inside it.
    for plain in dict.fromkeys(re.sub(_COLOUR, gap, text) for gap in ("", " ")):
        for kind, secret in (*_by_our_rules(plain), *_by_kingfisher(plain), *_by_name(plain)):
            if not _PLACEHOLDER.fullmatch(secret := secret.strip()):
                found.setdefault(_with_colours(secret, text), kind)
    for pattern in patterns:
        matches = (match[bool(pattern.groups)] for match in pattern.finditer(text))
        found |= dict.fromkeys(filter(None, matches), "a match for apeira.secretPattern")
    return [Credential(kind, secret) for secret, kind in found.items()]


def _by_our_rules(text: str) -> Iterator[Credential]:
    may_hold_a_token = any(sign in text for sign in _TOKEN_HINTS)
    for kind in _RULES if may_hold_a_token else _IN_CONTEXT:
        yield from (Credential(kind, match[1]) for match in _RULES[kind].finditer(text))


def _by_kingfisher(text: str) -> Iterator[Credential]:
    content = text.encode(errors="replace")
    for finding in _kingfisher().scan(content):
        # Leave URLs to our rule: Kingfisher reports the whole URL, which hides placeholders.
        if finding.visible and not _RULES["a password in a URL"].search(finding.secret):
            span = slice(finding.location["start_offset"], finding.location["end_offset"])
            secret = content[span].decode() if finding.is_base64_encoded else finding.secret
            yield Credential(f"a credential ({finding.rule_id.rpartition('.')[2]})", secret)


@cache
def _kingfisher() -> "Scanner":
    from kingfisher_sdk import Scanner  # Lazy, since loading its rules takes half a second.

    return Scanner()


def _by_name(text: str) -> Iterator[Credential]:
    """Find random-looking values under names such as `password`, as in `.env`, JSON and YAML."""
    lower = text.encode("ascii", "replace").decode().lower()  # Keeps offsets the same as in `text`.
    for word in _SECRET_WORD.finditer(lower):
        if assignment := _VALUE_AFTER_NAME.match(text, word.end()):
            before = _NAME_BEFORE.search(text[max(0, word.start() - 40) : word.start()])
            name = (before[0] if before else "") + text[word.start() : word.end()]
            value = assignment["quoted"] or assignment["bare"]
            is_literal = bool(assignment["quoted"]) or (name.isupper() and " " not in assignment[0])
            if _looks_secret(name.lower(), value, is_literal):
                kind = "a password" if word[0].startswith("p") else "a secret value"
                yield Credential(kind, value)


def _looks_secret(name: str, value: str, is_literal: bool) -> bool:
    """Whether a named value looks secret. `is_literal` means quoted or in `.env`, so not code."""
    if _PUBLIC_NAME.search(name) or (name == "key" and _HASH_OR_UUID.fullmatch(value)):
        return False
    if _PATH_OR_ADDRESS.fullmatch(value) or (not is_literal and _CODE.fullmatch(value)):
        return False
    if not _PASSWORD_NAME.search(name):
        return len(value) >= 16 and _is_random(value)
    if len(value) < 8 or _is_random(value):
        return len(value) >= 8
    # People choose passwords, so any will do that does not read as a name or a label.
    if _IDENTIFIER.fullmatch(value):
        return is_literal and len(value) >= 16 and not _SECRET_WORD.search(value.lower())
    return is_literal or not value.isidentifier() or "_" not in value


def _is_random(value: str) -> bool:
    """Whether a value has a long run of letters and digits that does not split into words."""
    runs = re.findall(r"[A-Za-z0-9+/]{12,}", value)
    return any(len(run) < 3.5 * len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)) for run in runs)


def _with_colours(secret: str, text: str) -> str:
    """Return a secret as `text` spells it, with any terminal colour codes inside it."""
    if secret in text:
        return secret
    match = re.search(f"(?:{_COLOUR})*".join(map(re.escape, secret)), text)
    return match[0] if match else secret
