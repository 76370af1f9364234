"""Finding the time that a question is about, in English or ISO dates. Pure functions."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

_MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_DAY = r"\d{1,2}(?!\d)"
_IN_WORDS = re.compile(
    rf"\b(?:(?P<before>{_DAY})(?:st|nd|rd|th)? (?:of )?)?(?P<month>{'|'.join(_MONTHS)})\b"
    rf"(?: (?P<after>{_DAY})(?:st|nd|rd|th)?)?(?:,? ?(?P<year>\d{{4}}))?"
)
_ISO = re.compile(r"\b(\d{4})-(\d\d)(?:-(\d\d))?\b")
_YEAR = re.compile(r"\b(?:in|of|during) ((?:19|20)\d\d)\b")
# How many days ago each begins and ends.
_RELATIVE = {
    "today": (0, -1),
    "yesterday": (1, 0),
    "this week": (7, -1),
    "last week": (14, 0),
    "this month": (31, -1),
    "last month": (62, 0),
}

Span = tuple[float, float]
"""A start and an end, in milliseconds."""


def spans_in(question: str, now: datetime) -> list[Span]:
    """List the periods that a question may mean. A month with no year may be any recent one."""
    text = " ".join(question.lower().split())
    spans: list[Span] = []
    for year, month, day in _ISO.findall(text):
        spans += _span(int(year), int(month), int(day or 0))
    for found in _IN_WORDS.finditer(text):
        if found[0] == "may" and not text[: found.start()].endswith("in "):
            continue  # It is a verb.
        day = int(found["before"] or found["after"] or 0)
        month = _MONTHS.index(found["month"]) + 1
        years = [int(found["year"])] if found["year"] else range(now.year - 10, now.year + 1)
        for year in years:
            spans += _span(year, month, day)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    for words, (start, end) in _RELATIVE.items():
        if re.search(rf"\b{words}\b", text):
            spans.append(_between(midnight - timedelta(start), midnight - timedelta(end)))
    if not spans:
        for year in map(int, _YEAR.findall(text)):
            spans.append(_between(datetime(year, 1, 1), datetime(year + 1, 1, 1)))
    return spans


def _span(year: int, month: int, day: int) -> list[Span]:
    """Return a day's span, or the month's if `day` is 0. The list is empty for an invalid date."""
    with suppress(ValueError, OverflowError, OSError):  # There is no such day.
        start = datetime(year, month, day or 1)
        end = start + timedelta(1) if day else (start + timedelta(31)).replace(day=1)
        return [_between(start, end)]
    return []


def _between(start: datetime, end: datetime) -> Span:
    return start.timestamp() * 1000, end.timestamp() * 1000
