"""Naming the extra that an integration needs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failure to import a framework into an error that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"{error}. Run: pip install 'apeira[{extra}]'"
        raise ModuleNotFoundError(advice, name=error.name) from error
