"""The two families of API: their default addresses, their variables, and how they take a key."""

import os
from collections.abc import Callable
from typing import NamedTuple


class Service(NamedTuple):
    default_url: str
    url_variable: str
    key_variable: str
    headers: Callable[[str], dict[str, str]]
    version_path: str = ""  # Added to a base URL that lacks it.

    def base_url(self, given: str | None) -> str:
        return given or os.environ.get(self.url_variable) or self.default_url


OPENAI = Service(
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    "OPENAI_API_KEY",
    lambda key: {"authorization": f"Bearer {key}"} if key else {},
)
ANTHROPIC = Service(
    "https://api.anthropic.com",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_KEY",
    lambda key: {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})},
    "/v1",
)
