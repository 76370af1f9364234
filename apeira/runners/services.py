"""The two families of API: their default addresses, their variables, and how they take a key."""

import os
from collections.abc import Callable
from typing import NamedTuple


class Service(NamedTuple):
    """A family of model APIs: its default address, its environment variables and its headers.

    `headers` gives the headers for an API key, which may be empty.
    """

    default_url: str
    url_variable: str
    key_variable: str
    headers: Callable[[str], dict[str, str]]
    version_path: str = ""  # Added to a base URL that lacks it.

    def base_url(self, given: str | None) -> str:
        """Return the given URL, or else the environment's, or else the default."""
        return given or os.environ.get(self.url_variable) or self.default_url


def _openai_headers(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _anthropic_headers(key: str) -> dict[str, str]:
    headers = {"anthropic-version": "2023-06-01"}
    if key:
        headers["x-api-key"] = key
    return headers


OPENAI = Service(
    default_url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variable="OPENAI_API_KEY",
    headers=_openai_headers,
)
ANTHROPIC = Service(
    default_url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variable="ANTHROPIC_API_KEY",
    headers=_anthropic_headers,
    version_path="/v1",
)
