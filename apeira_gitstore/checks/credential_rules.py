"""The forms of credential that Kingfisher misses, and the places where passwords stand."""

import re
from typing import NamedTuple


class Rule(NamedTuple):
    """The one group of `pattern` that matches is the credential.

    `hint` is a simpler, case-insensitive pattern. A text that lacks it is not searched.
    """

    kind: str
    hint: str
    pattern: re.Pattern[str]


# A token does not begin inside a longer run of letters, such as base64. An escape may precede it.
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"
_OTHER_OPTIONS = r"\b(?:[^\n|;&]|(?<=\\)\n){0,300}?(?: |(?<=\\)\n)"
_ARGUMENT = r"""\\?(?:'([^'\n]{4,200})'|"([^"\n]{4,200}?)\\?"|([^\s"'`\\-][^\s"'`\\]{3,200}))"""
_ON_A_COMMAND_LINE = "a password on a command line"


def _rule(kind: str, hint: str, pattern: str) -> Rule:
    return Rule(kind, hint, re.compile(pattern, re.ASCII | re.MULTILINE))


def _token(kind: str, form: str, end: str = "") -> Rule:
    return _rule(kind, form, f"{_TOKEN_START}({form}){end}")


def _option(programs: str, option: str) -> Rule:
    pattern = rf"\b(?:{programs}){_OTHER_OPTIONS}{option}{_ARGUMENT}"
    return _rule(_ON_A_COMMAND_LINE, programs, pattern)


PASSWORD_IN_URL = _rule(
    "a password in a URL",
    r":\\?/\\?/[^\s/]*:[^\s/]+@",
    r":\\?/\\?/[^\s/:\"'<>]{0,200}:([^\s/\"'<>]{1,200})@[\w\[]",
)

RULES = [
    _token("an Anthropic key", r"sk-ant-[a-z]+\d\d-[\w-]{20,}"),
    _token("an OpenAI key", r"sk-(?:(?:proj|svcacct|admin|None)-[\w-]{20,}|[A-Za-z0-9]{32,})"),
    _token("a Stripe webhook secret", r"whsec_[A-Za-z0-9+/]{24,}=*"),
    _token("a Google OAuth credential", r"(?:GOCSPX-|ya29\.|1//0|AQ\.Ab)[\w-]{24,}"),
    _token("a JSON Web Token", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}"),
    _token("an AWS key", r"(?:AKIA|ASIA)[0-9A-Z]{16}", end=r"(?![\w+/])"),
    _token("an age key", r"AGE-SECRET-KEY-(?:PQ-)?1[0-9A-Z]{58}"),
    _rule(
        "a private key",
        "PRIVATE KEY",
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?"
        r"(?![0-9a-f]{40})([A-Za-z0-9+/]{40}(?:[A-Za-z0-9+/=\s]|\\+[nr/])*)",
    ),
    PASSWORD_IN_URL,
    _rule(
        "a password in .netrc",
        r"login\s+\S+\s+password\s",
        r"(?:machine\s+\S{1,200}|default)\s+login\s+\S{1,200}\s+password\s+(\S{6,200})",
    ),
    _rule(
        "an Authorization header",
        "uthorization",
        r"uthorization[\"'\\\]]{0,3}\s?[:=,]\s?[\"'\\]{0,3}(?i:bearer|basic|token|apikey) "
        r"((?=[\w.~+/-]*[\dA-Z])[\w.~+/-]{12,}=*)",
    ),
    _option(r"mysql\w*|mariadb\w*", "-p"),
    _option("sshpass|mongo(?:sh|dump|restore)?", "-p ?"),
    _option("(?:docker|podman|az|oc|helm registry) login", "-p "),
    _option("redis-cli", "-a "),
    _option("sqlcmd", "-P ?"),
    _rule(
        _ON_A_COMMAND_LINE,
        r"-pass\w* ",
        # A plain word after the option is taken for the rest of a sentence about it.
        r"(?: --(?:[a-z]+-)?pass(?:word|wd|phrase)? (?![a-zA-Z_-]+[.,:]?(?:\s|$))"
        rf"| -pass(?:in|out)? pass:){_ARGUMENT}",
    ),
    _rule(
        _ON_A_COMMAND_LINE,
        "curl ",
        rf"\bcurl{_OTHER_OPTIONS}(?:-u ?|--user[ =])"
        r"""\\?["']?[^\s:"']{0,200}:([^\s"'\\]{4,200})""",
    ),
    _rule(
        "a password",
        r"""pass(?:word|wd)(?:\\?["'][,\]]| )|requirepass|masterauth""",
        # A constant, a key or a Dockerfile's variable, and Redis's settings.
        r"""(?:\b(?:define|setdefault|putenv|setenv)\(\\?["']\w{0,40}PASS(?:WORD|WD)\\?["'], ?"""
        r"""|(?i:pass(?:word|wd))\\?["']\] ?= ?"""
        r"""|PASS(?:WORD|WD)\\?", ?\\?"value\\?": ?)\\?["']((?=[^"'\s]*\d)[^"'\s\\]{6,200})"""
        r"""|(?:\bENV \w{0,40}PASS(?:WORD|WD)|(?:\b|\\n)(?:requirepass|masterauth)) +"""
        r"""\\?["']?((?=\S*\d)[^\s"'\\$<][^\s"'\\]{5,200})""",
    ),
    _rule(
        "a password in SQL",
        r"identified |password[ =(]+n?'|set password",
        r"(?i:\b(?:(?:create|alter) (?:user|role|login)|grant) [^;]{1,200}?"
        r"\b(?:password ?(?:= ?)?|identified (?:with \w+ )?by )"
        r"|\bset password[^\n;]{0,200}?= ?(?:password\()?)N?'((?:[^'\n]|''){4,200})'",
    ),
    _rule(
        "a password in XML",
        r'(?:password|passphrase|secret)>|password\\?" value',
        r"(?i:<[\w:.-]{0,40}(?:password|passphrase|secret)>\s{0,40}(?:<!\[CDATA\[(\S{6,200}?)\]\]>"
        r"|([^<>\s]{6,200})\s{0,40}</)"
        r'|password\\?" value=\\?"([^"\s]{6,200}?)\\?")',
    ),
    _rule(
        "a password in .pgpass",
        r":(?:543\d|6432|\*):",
        r"(?:^|[\s\"'→+]|pgpass:(?:\d+:)?)(?!arn:)[\w.*/-]{1,200}"
        r":(?:543\d|6432|\*):[\w*-]{1,63}:[\w*.@-]{1,63}:"
        r"""((?:\\.|[^\s"':\\]){4,200})["']?(?:\r?$| >)""",
    ),
]
