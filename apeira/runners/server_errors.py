"""Read the errors of model servers, each of which gives them a different shape."""

import re
from contextlib import suppress
from typing import Any

from apeira.core.values import parse_json

_OVERFLOW = re.compile(
    r"context[ _](size|length|window)|(prompt|input) (is )?too long|request_too_large"
    r"|maximum (prompt|model) length|(input|prompt) token count.{0,40}exceeds"
    r"|exceeded model token limit|reduce the length of the messages|range of input length"
    r"|too large for model|too many tokens|string_above_max_length",
    re.IGNORECASE,
)
_OVERLOADED = {"overloaded_error": 529, "server_is_overloaded": 503}
_TOO_LARGE = 413
_RATE_LIMITED = 429


def error_text(report: Any) -> str:
    """Extract the message, followed by the upstream server's if a gateway has passed that on."""
    match report:
        case [first, *_] | {"error": first} if first:
            return error_text(first)
        case {"message": str(message), "metadata": {"raw": raw}} if raw:
            with suppress(ValueError, TypeError):
                raw = parse_json(raw)
            return f"{message}: {error_text(raw)}"
        case {"message": str(message)} | {"detail": str(message)} | str(message):
            return message
    return str(report)


def is_overflow(report: Any, status: int | None) -> bool:
    """Whether an error says that the request was too large for the model."""
    codes = _codes(report)
    if _RATE_LIMITED in (status, *codes):  # A limit of tokens per minute is worded much the same.
        return False
    return _TOO_LARGE in (status, *codes) or bool(_OVERFLOW.search(f"{codes} {error_text(report)}"))


def implied_status(report: Any) -> int | None:
    """Return the HTTP status that an error would have had, had the stream not begun."""
    for code in map(str, _codes(report)):
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if code.startswith("invalid_"):
            return 400
        if code in _OVERLOADED:
            return _OVERLOADED[code]
    return None


def _codes(report: Any) -> list[Any]:
    error = report.get("error", report) if isinstance(report, dict) else None
    return [error.get(key) for key in ("code", "type")] if isinstance(error, dict) else []
