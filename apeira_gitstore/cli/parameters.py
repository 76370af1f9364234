"""Parameter types and parsers for the commands."""

import asyncio
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import click
from click.shell_completion import CompletionItem
from click.types import StringParamType

from apeira import ApeiraError
from apeira_gitstore.cli.store_locator import StoreLocator

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_UNIT = "[hdw]|(?:hour|day|week)s?"
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Target(StringParamType):
    """A target argument, with shell completion of branch names."""

    name = "target"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        async def names() -> list[str]:
            async with StoreLocator(**ctx.find_root().params).store() as store:
                return await store.backend.query(lambda view: view.names())

        with suppress(ApeiraError, click.ClickException):
            return [CompletionItem(n) for n in asyncio.run(names()) if n.startswith(incomplete)]
        return []


def moment(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    """Parse `--since` or `--until`. A date means the day's start, or its end for `--until`."""
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if day := _day(text.lower().strip()):
            if option.name == "until":
                day += timedelta(days=1)
            return datetime.combine(day, time()).astimezone()
        if ago := re.fullmatch(rf"(\d+)[ .]?(minutes?|{_UNIT})([ .]ago)?", text.lower()):
            return datetime.now() - _duration(ago[1], ago[2])
        return datetime.fromisoformat(text).astimezone()
    raise click.BadParameter(
        "give 2030-01-31, 2030-01-31T09:30, yesterday, tuesday or '3 hours ago'"
    )


since_option = click.option(
    "--since",
    callback=moment,
    metavar="WHEN",
    help="Such as 2030-01-31, tuesday, 30d or '3 hours ago'.",
)
until_option = click.option(
    "--until", callback=moment, metavar="WHEN", help="A day counts to its end."
)


def age(context: click.Context, option: click.Parameter, text: str) -> timedelta:
    """Parse `90d` or `90 days`. There is no `m`, which could mean minutes or months."""
    match = re.fullmatch(rf"(\d{{1,5}})[ .]?({_UNIT})", text.lower())
    if not match:
        raise click.BadParameter("give hours, days or weeks, such as 90d or '12 weeks'")
    return _duration(match[1], match[2])


def _duration(number: str, unit: str) -> timedelta:
    return timedelta(**{_UNITS[unit[0]]: int(number)})


def _day(text: str) -> date | None:
    """Parse a date or a day's name. A weekday means the latest one before today."""
    today = date.today()
    if text == "today":
        return today
    if text == "yesterday":
        return today - timedelta(days=1)
    name = text.removeprefix("last ")
    if name in _WEEKDAYS:
        days_ago = (today.weekday() - _WEEKDAYS.index(name) - 1) % 7 + 1
        return today - timedelta(days=days_ago)
    with suppress(ValueError):
        return date.fromisoformat(text)
    return None
