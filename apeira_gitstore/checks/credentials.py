"""What credentials look like.

detect-secrets was the candidate library. It lacks Anthropic's keys and GitHub's fine-grained
tokens, and would add an HTTP client for what is a dozen patterns.
"""

import re
from collections.abc import Iterator

_TOKENS = {
    "an Anthropic key": r"sk-ant-[a-z]+\d\d-[\w-]{20,}",
    "an OpenAI key": r"sk-(?:(?:proj|svcacct|admin|None)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    "an OpenRouter key": r"sk-or-v1-[0-9a-f]{64}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "an AWS key": r"(?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{16}(?![\w+/])",
    "a Slack token": r"xox[abeoprs]-\d[\w-]{15,}|xapp-\d-[\w-]{20,}|xoxe\.xox[bp]-\d-[\w-]{20,}",
    "a Slack webhook": r"hooks\.slack\.com/(?:services|workflows|triggers)/[\w/]{30,}",
    "a Google key": r"AIza[\w-]{35}(?![\w+/-])",
    "a Stripe key": r"[sr]k_live_[A-Za-z0-9]{20,}",
    "a Hugging Face token": r"hf_[A-Za-z]{34}(?!\w)",
}
_IN_CONTEXT = {
    "an AWS secret key": (
        r"(?i:secret[_ ]?access[_ ]?key)(?: \[[\w*]*\])?[\"'\\\s:=]{1,12}"
        r"([A-Za-z0-9+/]{40})(?![\w+/])"
    ),
    "a private key": (
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"[\s\S]{0,200}?(?![0-9a-f]{40})([A-Za-z0-9+/]{40}[A-Za-z0-9+/=\s\\]*)"
    ),
    "a password in a URL": r":\\?/\\?/[^\s/:\"'<>]{0,200}:([^\s/\"'<>]{1,200})@[\w\[]",
}
# A token does not begin inside a longer run of letters, such as base64. An escape may precede it.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"
_RULES = {
    **{kind: re.compile(f"{_START}({pattern})", re.ASCII) for kind, pattern in _TOKENS.items()},
    **{kind: re.compile(pattern, re.ASCII) for kind, pattern in _IN_CONTEXT.items()},
}
_SIGNS = re.compile(
    r"sk-|gh._|github_pat|glpat|A[KSBC][IC]A|xox|xapp|hooks\.s|AIza|k_live|hf_|[kK][eE][yY]|:\\?/"
)
_COLOUR = re.compile(r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033)\[[\d;]*[A-Za-z]")
_PLACEHOLDER = re.compile(
    r"\$\{.*|\$[A-Z_]+|\{.*\}|\[.*\]|%s|%\(.*|\*+|x+|\.+|…"
    r"|\d{2,5}(?:[,;]|[?#].*=).*"  # A port, and an e-mail address further on.
    r"|(?i:\$?(?:your[_-]?)?(?:pass(?:word|wd)?|pwd))"
    r"|.{0,20}(?:EXAMPLE|(?i:x{8}|your[_-](?:api|key|token))).*"
)


def credentials_in(text: str) -> Iterator[tuple[str, str]]:
    """The kind and the text of each. A placeholder does not count."""
    if _SIGNS.search(text):
        # A terminal's colour code may stand before a token, or inside it.
        for plain in dict.fromkeys(_COLOUR.sub(gap, text) for gap in ("", " ")):
            for kind, rule in _RULES.items():
                for match in rule.finditer(plain):
                    if not _PLACEHOLDER.fullmatch(match[1]):
                        yield kind, match[1]
