"""The addresses of Git remotes. Pure functions."""

import re


def is_url(text: str) -> bool:
    """Whether Git takes this for an address, and not a path: it has a colon before any slash."""
    return bool(re.match(r"[^/]+:", text))


def without_login(text: str) -> str:
    """Remove the name and password from each address in a text."""
    return re.sub(r"(?<=://)[^/]*@", "", text)
