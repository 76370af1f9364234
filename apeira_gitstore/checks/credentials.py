"""Finding credentials in text: Kingfisher knows the providers' forms, and we add what it misses.

Only Kingfisher's offline scanner is used. Its `Validator` would send a credential to its provider.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from apeira_gitstore.checks import named_secrets
from apeira_gitstore.checks.credential_rules import PASSWORD_IN_URL, RULES
from apeira_gitstore.format.redaction import MASK

if TYPE_CHECKING:
    import re2
    from kingfisher_sdk import Scanner


class Credential(NamedTuple):
    """A credential found in a text. `text` is its exact spelling there, for redaction.

    `lead` is the few characters right before it, if the rule relied on that context.
    """

    kind: str
    text: str
    lead: str = ""

    @property
    def is_distinctive(self) -> bool:
        """Whether it means the same wherever it occurs, as a short or plain word does not."""
        is_word = self.text.isalpha() and self.text.islower() and len(self.text) < 16
        return not self.lead or (len(self.text) >= 8 and not is_word)


_LEAD = 6  # How many characters of context to keep.
_COLOUR = r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033)\[[\d;]*[A-Za-z]"
_PLACEHOLDER = re.compile(
    r"\$[{(].*|\$[A-Z_]+|\{.*\}|\[.*\]|<.*|%s|%\(.*|\*+|x+"
    r"|.*(?:\.\.\.|…|\*\*\*|\[redacted|\[masked).*"
    r"|\d{2,5}(?:[,;]|[?#].*=).*"  # A URL's port, with an `@` later in its query.
    r"|(?i:\$?(?:my|db|the|top|super)?[_-]?(?:pass(?:word|wd)?|pwd|secret|postgres|mysql|redis"
    r"|root|admin|guest|user|test|minioadmin|mysecretpassword)[_-]?(?:1|123|1234)?)"
    r"|(?is:.{0,20}(?:example|x{8}|your[_-]|change[_-]?(?:me|it|this)|replace[_-]?(?:me|with)"
    r"|placeholder|dummy).*)"
)
_VARIABLE = re.compile(r"\$[a-z_]+|%\w+%|[A-Z_]+|:[a-z_]+|[@#]\{.*")
_HINTS = [
    *(rule.hint for rule in RULES),
    named_secrets.COOKIE_HINT,
    named_secrets.ASSIGNMENT_HINT,
    _COLOUR,
]
_COOKIES, _ASSIGNMENTS, _COLOURS = range(len(RULES), len(_HINTS))  # Indexes in `_HINTS`.


def credentials_in(text: str, patterns: Iterable[re.Pattern[str]] = ()) -> list[Credential]:
    """Find each credential in a text once, skipping placeholders. `patterns` are the user's own."""
    found: dict[tuple[str, str], Credential] = {}
    for kind, secret, lead in _candidates(text):
        secret = secret.strip()
        if _PLACEHOLDER.fullmatch(secret):
            continue
        credential = Credential(kind, _with_colours(secret, text), lead)
        context = "" if credential.is_distinctive else lead[-1]
        found.setdefault((credential.text, context), credential)
    for pattern in patterns:
        group = 1 if pattern.groups else 0
        for match in pattern.finditer(text):
            secret = match[group]
            if secret and not MASK.fullmatch(secret):
                found[secret, ""] = Credential("a match for apeira.secretPattern", secret)
    return list(found.values())


def _candidates(text: str, may_have_colours: bool = True) -> Iterator[Credential]:
    content = text.encode(errors="replace")
    hinted = _hints().Match(content) or ()
    if may_have_colours and _COLOURS in hinted:
        # A terminal's colour code may stand before a token, or inside it.
        for gap in ("", " "):
            yield from _candidates(re.sub(_COLOUR, gap, text), may_have_colours=False)
        return
    hinted_rules = [RULES[index] for index in sorted(hinted) if index < len(RULES)]
    for rule in hinted_rules:
        for match in rule.pattern.finditer(text):
            start, end = match.span(match.lastindex or 0)
            lead = text[max(match.start(), start - _LEAD) : start]
            if not (lead and _VARIABLE.fullmatch(text, start, end)):
                yield Credential(rule.kind, text[start:end], lead)
    yield from _by_kingfisher(content)
    if _COOKIES in hinted:
        yield from (
            Credential("a session cookie", each) for each in named_secrets.session_cookies(text)
        )
    if _ASSIGNMENTS in hinted:
        yield from (Credential(*each) for each in named_secrets.assigned_secrets(text))


@cache
def _hints() -> "re2.Set":
    """Compile all hints into one search, which is many times faster than the rules themselves."""
    import re2

    options = re2.Options()
    options.case_sensitive = False
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 2**26
    hints = re2.Set.SearchSet(options)
    for each in _HINTS:
        hints.Add(each.encode())
    hints.Compile()
    return hints


def _by_kingfisher(content: bytes) -> Iterator[Credential]:
    for finding in _kingfisher().scan(content):
        # Leave URLs to our rule: Kingfisher reports the whole URL, which hides placeholders.
        if finding.visible and not PASSWORD_IN_URL.pattern.search(finding.secret):
            span = slice(finding.location["start_offset"], finding.location["end_offset"])
            secret = content[span].decode() if finding.is_base64_encoded else finding.secret
            before = content[max(0, span.start - _LEAD) : span.start]
            lead = before.decode(errors="ignore") if content[span] == secret.encode() else ""
            yield Credential(f"a credential ({finding.rule_id.rpartition('.')[2]})", secret, lead)


@cache
def _kingfisher() -> "Scanner":
    from kingfisher_sdk import Scanner  # Lazy, since loading its rules takes half a second.

    return Scanner()


def _with_colours(secret: str, text: str) -> str:
    """Return a secret as `text` spells it, with any terminal colour codes inside it."""
    if secret in text:
        return secret
    match = re.search(f"(?:{_COLOUR})*".join(map(re.escape, secret)), text)
    return match[0] if match else secret
